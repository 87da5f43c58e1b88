"""The page's commands, typed into a shell that knows nothing of the daemon."""

import os
import subprocess
from pathlib import Path

from page_rig import PATIENCE, Start, refresh
from playwright.sync_api import Page, expect


def shell(command: str, home: Path, **variables: str) -> str:
    """Its `python` prints the admin port that a scraper would be given."""
    python = home / "python"
    python.write_text('#!/bin/sh\necho "$CURTSY_API_URL/ $http_proxy"\n')
    python.chmod(0o755)
    variables |= {"HOME": str(home), "PATH": f"{home}:/usr/bin:/bin"}
    return subprocess.check_output(["sh", "-c", command], cwd=home, env=variables, text=True, timeout=PATIENCE)


def test_hints_reach_a_daemon_that_was_started_with_a_file(page: Page, start: Start, tmp_path: Path) -> None:
    config = 'state_dir = "kept"\naccess.users = ["scraper:from-the-file"]'
    curtsy = start(config, folder=tmp_path / "it's a $folder", CURTSY_STATE_DIR="")
    page.goto(curtsy.url)
    hint = page.locator("#welcome pre").first
    expect(hint).to_contain_text("--config")
    expect(page.locator("#welcome")).not_to_contain_text("CURTSY_")
    assert shell(hint.inner_text(), tmp_path).startswith(f"{curtsy.url} http://scraper:from-the-file@")

    curtsy.api("/v1/origins/shop.test/pause", {})
    refresh(page)
    shell(page.locator("code", has_text="resume").inner_text(), tmp_path)
    assert not curtsy.api("/v1/origins/shop.test")["paused"]


def test_hints_carry_the_state_folder_and_only_name_secrets(page: Page, start: Start, tmp_path: Path) -> None:
    (tmp_path / "curtsy").symlink_to(os.environ["CURTSY_BINARY"])
    secrets = {"CURTSY_ADMIN__TOKEN": "open-sesame", "CURTSY_ACCESS__USERS": "scraper:sesame"}
    # The variable replaces the file's exits, so `run` would refuse the file.
    variables = {"CURTSY_EXITS": '[{ name = "new" }]', "PATH": str(tmp_path), **secrets}
    curtsy = start('exits = [{ name = "old" }]', **variables)
    response = page.goto(curtsy.url)
    assert response and str(tmp_path) not in response.text()
    page.get_by_label("Admin token").fill("open-sesame")
    page.keyboard.press("Enter")
    expect(page.locator("#welcome")).to_contain_text("export CURTSY_ADMIN__TOKEN and CURTSY_ACCESS__USERS")
    expect(page.locator("#welcome")).not_to_contain_text("sesame")
    hint = page.locator("#welcome pre").first.inner_text()
    assert hint == f"CURTSY_STATE_DIR={tmp_path}/curtsy0/state curtsy run -- python scraper.py"
    assert shell(hint, tmp_path, **secrets).startswith(curtsy.url)
