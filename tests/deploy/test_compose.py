import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from rig import DEPLOY, ROOT, run


def test_compose_accepts_the_file_and_its_parts_fit_together(binary: Path) -> None:
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    services = json.loads(run([*compose, "config", "--format", "json"], cwd=DEPLOY / "compose"))["services"]
    assert services["curtsy"]["build"]["context"] == str(ROOT)
    assert all(port["host_ip"] == "127.0.0.1" for service in services.values() for port in service.get("ports", []))

    def mounted(service: str, path: str) -> Path:
        [volume] = [v for v in services[service]["volumes"] if Path(path).is_relative_to(v["target"])]
        source = Path(volume["source"]) / Path(path).relative_to(volume["target"])
        assert source.exists()
        return source

    run([binary, "check", "--config", mounted("curtsy", services["curtsy"]["environment"]["CURTSY_CONFIG"])])
    mounted("scraper", services["scraper"]["command"][2])
    mounted("site", "/etc/nginx/conf.d/default.conf")
    run(["promtool", "check", "config", mounted("prometheus", "/etc/prometheus/prometheus.yml")])

    provisioning = mounted("grafana", "/etc/grafana/provisioning")
    [source] = yaml.safe_load((provisioning / "datasources/prometheus.yaml").read_text())["datasources"]
    url = urlsplit(source["url"])
    assert services[url.hostname]["ports"][0]["target"] == url.port
    [provider] = yaml.safe_load((provisioning / "dashboards/curtsy.yaml").read_text())["providers"]
    home = mounted("grafana", services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home.parent == mounted("grafana", provider["options"]["path"])
