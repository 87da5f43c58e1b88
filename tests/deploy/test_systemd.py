import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

from https_site import PAGE, Site
from rig import DEPLOY, await_curtsy, listeners, replaced, run, started, wait_until

UNIT = DEPLOY / "systemd/curtsy.service"
INSTALLED = "/usr/local/bin/curtsy"


def settings(key: str) -> list[str]:
    return re.findall(rf"^{key}=(.*)$", UNIT.read_text(), re.MULTILINE)


def system_calls(group: str) -> set[str]:
    names = re.findall(r"^ +([@\w-]+)$", run(["systemd-analyze", "syscall-filter", group]), re.MULTILINE)
    return {call for name in names for call in (system_calls(name) if name.startswith("@") else [name])}


def test_the_unit_verifies_and_is_confined(binary: Path, tmp_path: Path) -> None:
    unit = tmp_path / UNIT.name
    unit.write_text(replaced(UNIT.read_text(), {INSTALLED: str(binary)}))
    verified = subprocess.run(["systemd-analyze", "verify", unit], check=False, capture_output=True, text=True)
    assert verified.returncode == 0 and UNIT.name not in verified.stderr, verified.stderr
    run(["systemd-analyze", "security", "--offline=true", "--threshold=15", unit])


def test_the_units_user_is_created(tmp_path: Path) -> None:
    (tmp_path / "etc").mkdir()
    run(["systemd-sysusers", f"--root={tmp_path}", DEPLOY / "systemd/curtsy.sysusers"])
    assert (tmp_path / "etc/passwd").read_text().startswith(f"{settings('User')[0]}:")


def test_the_units_commands_work_within_its_system_call_filter(binary: Path, site: Site, tmp_path: Path) -> None:
    config, trace = tmp_path / "curtsy.toml", tmp_path / "trace"
    config.write_text("")
    moves = {"/etc/curtsy": str(tmp_path), "/var/lib": str(tmp_path)}
    env = dict(pair.split("=") for pair in replaced(settings("Environment")[0], moves).split()) | listeners()

    start = shlex.split(replaced(settings("ExecStart")[0], {INSTALLED: str(binary)}))
    with started(["strace", "--follow-forks", "--output", trace, *start], env) as tracer:
        await_curtsy(env)
        pid = Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text().strip()
        config.write_text(f'tls.extra_roots = ["{site.certificate}"]')
        for command in settings("ExecReload"):
            run(shlex.split(command.replace(INSTALLED, str(binary)).replace("$MAINPID", pid)), env)

        def the_reload_took_effect() -> None:
            assert site.fetch_through(env["CURTSY_LISTEN"], tmp_path / "curtsy/ca.pem") == PAGE

        wait_until(the_reload_took_effect)
        os.kill(int(pid), signal.SIGTERM)
        assert tracer.wait(int(settings("TimeoutStopSec")[0])) == 0

    allowed, denied = settings("SystemCallFilter")
    used = set(re.findall(r"^\d+ +(\w+)\(", trace.read_text(), re.MULTILINE))
    used.discard("fchown")  # SQLite calls it only for root, as here, and not for the unit's user
    refused = used - (system_calls(allowed) - system_calls(denied.removeprefix("~")))
    assert "connect" in used and refused == set()
    families = set(re.findall(r"socket(?:pair)?\((AF_\w+)", trace.read_text()))
    assert families <= set(settings("RestrictAddressFamilies")[0].split())
