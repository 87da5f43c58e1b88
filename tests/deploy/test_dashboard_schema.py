"""Has TypeScript check the dashboard against the types that Grafana publishes."""

import json
import shutil
from pathlib import Path

import pytest
from rig import DEPLOY, ROOT, replaced, run

TOOLS = ROOT / "target/deploy-tools"
DASHBOARD = (DEPLOY / "grafana/dashboards/curtsy.json").read_text()


def type_check(dashboard: str, folder: Path) -> None:
    (folder / "node_modules").symlink_to(TOOLS / "node_modules")
    shutil.copy(Path(__file__).with_name("dashboard_types.js"), folder)
    source = f'import type {{ Dashboard }} from "./dashboard_types.js";\nexport const it: Dashboard = {dashboard};'
    (folder / "dashboard.ts").write_text(source)
    options = "--strict --noEmit --checkJs --skipLibCheck --module es2022 --moduleResolution bundler"
    run([TOOLS / "node_modules/.bin/tsc", *options.split(), "dashboard.ts"], cwd=folder)


def test_the_dashboard_fits_the_schema_of_the_grafana_that_compose_runs(tmp_path: Path) -> None:
    version = json.loads(Path(__file__).with_name("package.json").read_text())["devDependencies"]["@grafana/schema"]
    assert f"grafana/grafana:{version}\n" in (DEPLOY / "compose/compose.yaml").read_text()
    type_check(DASHBOARD, tmp_path)


@pytest.mark.parametrize("word", ["gridPos", "stepAfter", "displayMode"])
def test_a_misspelt_key_or_value_is_caught(word: str, tmp_path: Path) -> None:
    with pytest.raises(AssertionError, match=f"{word}x"):
        type_check(replaced(DASHBOARD, {word: f"{word}x"}), tmp_path)
