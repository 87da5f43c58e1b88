import subprocess
import sys
from pathlib import Path

import pytest
from https_site import PAGE, Site
from rig import ROOT, run


def test_the_archive_works_where_it_is_unpacked(binary: Path, site: Site, tmp_path: Path) -> None:
    run(["strip", "-o", tmp_path / "stripped", binary])  # debug information is slow to compress
    archive = Path(run([ROOT / "scripts/release-archive", tmp_path / "stripped", tmp_path / "dist"]).strip())
    run(["sha256sum", "--check", f"{archive.name}.sha256"], cwd=archive.parent)
    run(["tar", "--extract", "--file", archive, "--directory", tmp_path])
    folder = tmp_path / archive.name.removesuffix(".tar.gz")

    env = {"HOME": str(tmp_path), "CURTSY_TLS__EXTRA_ROOTS": str(site.certificate)}
    for example in (folder / "config").iterdir():
        run(["./curtsy", "check", "--config", example], env, folder)
    scrape = ["./curtsy", "run", "--config", "config/laptop.toml", "--", "curl", "--fail", "--silent", site.url]
    assert run(scrape, env, folder) == PAGE
    assert "curtsy" in run(["bash", "-c", "source completions/curtsy.bash && complete -p curtsy"], cwd=folder)
    assert ".TH" in (folder / "man/curtsy.1").read_text()


@pytest.mark.usefixtures("release")
def test_cargo_installs_it_from_the_repository(binary: Path, tmp_path: Path) -> None:
    """The last commit, that is. Unoptimised, since the release profile has just been tried."""
    install = ["cargo", "install", "--locked", "--debug", "--git", ROOT.as_uri(), "--root", tmp_path, "curtsy"]
    subprocess.run(install, cwd=tmp_path, check=True)
    assert run([tmp_path / "bin/curtsy", "--version"]) == run([binary, "--version"])


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_a_working_command(source: str, site: Site, tmp_path: Path) -> None:
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([ROOT / "scripts/build-wheel", "--out", tmp_path / "dist"], check=True)
        [requirement] = (tmp_path / "dist").iterdir()
    run([sys.executable, "-m", "venv", tmp_path / "venv"])
    subprocess.run([tmp_path / "venv/bin/pip", "install", requirement], cwd=tmp_path, check=True)

    env = {"HOME": str(tmp_path), "CURTSY_TLS__EXTRA_ROOTS": str(site.certificate)}
    fetch = f"from urllib.request import urlopen; print(urlopen('{site.url}').headers['Curtsy-Outcome'])"
    assert run(["venv/bin/curtsy", "run", "--", "venv/bin/python", "-c", fetch], env, tmp_path) == "ok\n"
