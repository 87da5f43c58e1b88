import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from rig import DEPLOY, ROOT, run


@pytest.mark.parametrize("files", ["-f compose.yaml", "-f compose.yaml -f fleet.yaml"])
def test_compose_accepts_the_files_and_their_parts_fit_together(files: str, binary: Path) -> None:
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    services = json.loads(run([*compose, *files.split(), "config", "--format", "json"], cwd=DEPLOY / "compose"))[
        "services"
    ]
    assert services["curtsy"]["build"]["context"] == str(ROOT)
    assert all(port["host_ip"] == "127.0.0.1" for service in services.values() for port in service.get("ports", []))

    def mounted(service: str, path: str) -> Path:
        volumes = [v for v in services[service]["volumes"] if Path(path).is_relative_to(v["target"])]
        volume = max(volumes, key=lambda volume: len(volume["target"]))
        source = Path(volume["source"]) / Path(path).relative_to(volume["target"])
        assert source.exists()
        return source

    run([binary, "check", "--config", mounted("curtsy", services["curtsy"]["environment"]["CURTSY_CONFIG"])])
    mounted("scraper", services["scraper"]["command"][2])
    mounted("site", "/etc/nginx/conf.d/default.conf")
    scraping = mounted("prometheus", "/etc/prometheus/prometheus.yml")
    run(["promtool", "check", "config", scraping])

    instances = {name: service for name, service in services.items() if "build" in service}
    [job] = yaml.safe_load(scraping.read_text())["scrape_configs"]
    assert job["static_configs"][0]["targets"] == [f"{name}:4291" for name in instances]
    states = {v["source"] for s in instances.values() for v in s["volumes"] if v["target"] == "/var/lib/curtsy"}
    assert len(states) == len(instances), "a state folder has one owner"
    published = [port["published"] for service in services.values() for port in service.get("ports", [])]
    assert len(published) == len(set(published))

    provisioning = mounted("grafana", "/etc/grafana/provisioning")
    [source] = yaml.safe_load((provisioning / "datasources/prometheus.yaml").read_text())["datasources"]
    url = urlsplit(source["url"])
    assert services[url.hostname]["ports"][0]["target"] == url.port
    [provider] = yaml.safe_load((provisioning / "dashboards/curtsy.yaml").read_text())["providers"]
    home = mounted("grafana", services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home.parent == mounted("grafana", provider["options"]["path"])
