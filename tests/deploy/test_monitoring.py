"""Runs the Compose stack's site, curtsy, scraper and Prometheus as plain processes, and asks what Grafana would."""

import itertools
import json
import math
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pytest
import yaml
from rig import DEPLOY, ROOT, await_curtsy, free_address, get, listeners, redis_at, replaced, run, started, wait_until

DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/curtsy.json").read_text())
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
ALERT_TESTS = Path(__file__).with_name("alerts.test.yml")
GRAFANA_VARIABLES = {"$__rate_interval": "2m", "$__range": "1h", "$instance": ".*", "$origin": ".*"}
METRIC = r"\b(?:curtsy|process)_\w+"


@dataclass
class Stack:
    admin: str
    prometheus: str
    is_fleet: bool

    def has(self, query: str) -> bool:
        """An instance on its own has no fleet metrics."""
        return self.is_fleet or not re.match(r"(rate\()?curtsy_fleet_", query)

    def ask(self, route: str, **parameters: str) -> Any:  # noqa: ANN401
        return json.loads(get(f"http://{self.prometheus}/api/v1/{route}?{urlencode(parameters)}"))["data"]

    def require_data(self, query: str) -> None:
        values = [float(series["value"][1]) for series in self.ask("query", query=filled(query))["result"]]
        assert any(map(math.isfinite, values)), f"no data from {query}"


def filled(query: str) -> str:
    return re.sub(r"\$\w+", lambda variable: GRAFANA_VARIABLES[variable[0]], query)


@pytest.fixture(scope="module", params=["alone", "fleet"])
def stack(request: pytest.FixtureRequest, binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    folder, site, redis = tmp_path_factory.mktemp("stack"), free_address(), free_address()
    is_fleet = request.param == "fleet"
    members = {name: listeners() for name in (["curtsy", "curtsy-2"] if is_fleet else ["curtsy"])}
    stack = Stack(members["curtsy"]["CURTSY_ADMIN__LISTEN"], free_address(), is_fleet)

    def copy(name: str, changes: dict[str, str]) -> Path:
        (path := folder / Path(name).name).write_text(replaced((DEPLOY / name).read_text(), changes))
        return path

    site_conf = copy("compose/site.conf", {"listen 8080": f"listen {site}"})
    (folder / "nginx.conf").write_text(f"daemon off; pid nginx.pid; events {{}} http {{ include {site_conf}; }}")
    copy("prometheus/alerts.yml", {})
    targets = {f"{name}:4291": env["CURTSY_ADMIN__LISTEN"] for name, env in members.items()}
    scraping = copy(f"prometheus/{'fleet' if is_fleet else 'prometheus'}.yml", targets | {" 5s": " 1s", " 15s": " 1s"})
    common = {
        "CURTSY_CONFIG": str(copy("compose/curtsy.toml", {'window = "5s"': 'window = "1s"\nstart_rate = "8/s"'})),
        "CURTSY_RESOLVE": "site=127.0.0.1",
        "CURTSY_EXITS": '[{ name = "paid", cost_per_gb = 3.5, budget.bytes = "1GB/month" }]',
        "CURTSY_FLEET__REDIS": f"redis://{redis}" if is_fleet else "",
    }
    scraper = [sys.executable, DEPLOY / "compose/scraper.py", f"http://site:{site.split(':')[1]}"]
    prometheus = [f"--config.file={scraping}", f"--storage.tsdb.path={folder}/data"]
    with ExitStack() as processes:
        processes.enter_context(started(["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]))
        processes.enter_context(started(["prometheus", *prometheus, f"--web.listen-address={stack.prometheus}"]))
        if is_fleet:
            processes.enter_context(started(["redis-server", *redis_at(redis, folder)]))
        for name, env in members.items():
            processes.enter_context(started([binary, "serve"], common | env | {"CURTSY_STATE_DIR": f"{folder}/{name}"}))
            await_curtsy(env)
            proxy = {"http_proxy": f"http://{env['CURTSY_LISTEN']}", "no_proxy": "127.0.0.1"}
            processes.enter_context(started([*scraper, f"http://{stack.admin}/ca.pem"], proxy))
        wait_until(lambda: stack.require_data(f"count(0 < curtsy_knee_per_second < 20) == {len(members)}"), seconds=90)
        yield stack


def test_every_panel_has_data(stack: Stack) -> None:
    for panel in DASHBOARD["panels"]:
        for target in [target for target in panel.get("targets", []) if stack.has(target["expr"])]:
            wait_until(lambda query=target["expr"]: stack.require_data(query))
            [labels, *_] = [series["metric"] for series in stack.ask("query", query=filled(target["expr"]))["result"]]
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(labels), panel["title"]


def test_the_knee_is_shown_once_however_many_instances_report_it(stack: Stack) -> None:
    [panel] = [panel for panel in DASHBOARD["panels"] if panel["title"] == "Rate and knee"]
    stack.require_data(f"{panel['targets'][1]['expr']} == max by (origin) (curtsy_knee_per_second)")


def test_every_variable_has_choices(stack: Stack) -> None:
    _datasource, *variables = DASHBOARD["templating"]["list"]
    for variable in variables:
        series, label = variable["query"].removeprefix("label_values(").removesuffix(")").rsplit(", ", 1)
        assert stack.ask(f"label/{label}/values", **{"match[]": filled(series)})


def test_panels_do_not_overlap() -> None:
    cells = [
        cell
        for box in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for cell in itertools.product(range(box["x"], box["x"] + box["w"]), range(box["y"], box["y"] + box["h"]))
    ]
    assert len(cells) == len(set(cells)) and max(x for x, _ in cells) < 24


def test_alerts_fire_when_they_should() -> None:
    run(["promtool", "test", "rules", ALERT_TESTS])
    cases = [case for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == {rule["alert"] for rule in RULES}


def test_alerts_use_real_metrics_and_are_quiet_while_all_is_well(stack: Stack) -> None:
    for metric in {metric for rule in RULES for metric in re.findall(METRIC, rule["expr"]) if stack.has(metric)}:
        stack.require_data(metric)
    loaded = stack.ask("rules")["groups"][0]["rules"]
    assert [rule["health"] for rule in loaded] == ["ok"] * len(RULES)
    assert {rule["name"] for rule in loaded if rule["state"] != "inactive"} == set()


def test_the_manual_lists_every_metric_with_its_labels_and_every_alert(stack: Stack) -> None:
    manual = (ROOT / "docs/metrics.md").read_text()
    rows = re.findall(r"^\| `(curtsy_\w+)` \| (\w+) \|(.*?)\|", manual, re.MULTILINE)
    documented = {name: (kind, set(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows if stack.has(name)}

    text = get(f"http://{stack.admin}/metrics", {"Host": "curtsy:4291"})
    served = {}
    for name, kind in re.findall(r"^# TYPE (curtsy_\w+) (\w+)", text, re.MULTILINE):
        samples = " ".join(re.findall(rf"^{name}(?:_count)?{{.*", text, re.MULTILINE))
        served[name] = (kind, set(re.findall(r'(\w+)="', samples)))
    assert served == documented
    assert re.findall(r"^\| `(Curtsy\w+)`", manual, re.MULTILINE) == [rule["alert"] for rule in RULES]
