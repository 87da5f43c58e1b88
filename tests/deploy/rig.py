"""Processes and requests for the deployment tests. Every server is started here, on loopback."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"

Command = list[str | Path]
Variables = dict[str, str]


def run(command: Command, env: Variables | None = None, cwd: Path | None = None) -> str:
    done = subprocess.run(
        command, env=environment(env), cwd=cwd, check=False, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


@contextmanager
def started(command: Command, env: Variables | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """Ends the process and its children afterwards. pytest shows their output if the test fails."""
    process = subprocess.Popen(command, env=environment(env), stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.terminate()
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def environment(extra: Variables | None) -> Variables:
    """Without the caller's proxies or curtsy settings."""
    return {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | (extra or {})


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def listeners() -> Variables:
    return {"CURTSY_LISTEN": free_address(), "CURTSY_ADMIN__LISTEN": free_address()}


def get(url: str, headers: dict[str, str] | None = None) -> str:
    with build_opener(ProxyHandler({})).open(Request(url, headers=headers or {}), timeout=10) as reply:
        return reply.read().decode()


def wait_until(ready: Callable[[], object], seconds: float = 20) -> None:
    """Asks until `ready` stops raising; its last error is the test's."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, AssertionError):
            ready()
            return
        time.sleep(0.25)
    ready()


def await_curtsy(env: Variables) -> None:
    wait_until(lambda: get(f"http://{env['CURTSY_ADMIN__LISTEN']}/readyz"))


def redis_at(address: str, folder: Path) -> Command:
    """Options that keep a redis-server on loopback and in a scratch folder."""
    host, port = address.split(":")
    return ["--bind", host, "--port", port, "--dir", folder]


def replaced(text: str, changes: dict[str, str]) -> str:
    for old, new in changes.items():
        assert old in text, f"{old} is no longer there"
        text = text.replace(old, new)
    return text
