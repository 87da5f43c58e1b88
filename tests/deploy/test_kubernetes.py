"""Checks the manifests against the schemas, and plays the kubelet's part to run their containers."""

import json
import os
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import kubernetes_validate
import pytest
import yaml
from https_site import PAGE, Site
from image import Container, Image
from rig import (
    DEPLOY,
    Variables,
    await_curtsy,
    free_address,
    get,
    listeners,
    redis_at,
    replaced,
    run,
    started,
    wait_until,
)

Spec = dict[str, Any]
MANIFESTS = sorted((DEPLOY / "kubernetes").glob("*.yaml"))


class Pod:
    """Volumes are folders. The listeners move to free loopback ports, and the local site becomes reachable."""

    def __init__(self, manifest: str, secret: Variables, image: Image, site: Site, folder: Path) -> None:
        self.objects = objects(manifest)
        self.template = (self.objects.get("Job") or self.objects["Deployment"])["spec"]["template"]
        self.spec, self.secret, self.image, self.site, self.folder = self.template["spec"], secret, image, site, folder
        self.addresses, self.redis = listeners(), free_address()
        security = self.spec["securityContext"]
        assert image.config["User"] == f"{security['runAsUser']}:{security['runAsGroup']}"
        for volume in self.spec["volumes"]:
            path = folder / volume["name"]
            path.mkdir(parents=True)
            os.chown(path, 0, security["fsGroup"])
            path.chmod(0o2775)
            if "configMap" in volume:
                assert volume["configMap"]["name"] == self.objects["ConfigMap"]["metadata"]["name"]
                for name, text in self.objects["ConfigMap"]["data"].items():
                    (path / name).write_text(text)

    def container(self, spec: Spec) -> Container:
        env = variables(spec) | (self.secret if "envFrom" in spec else {}) | self.addresses
        env = {name: self.expand(value) for name, value in env.items()}
        env |= {"CURTSY_ACCESS__PRIVATE_TARGETS": "true", "CURTSY_TLS__EXTRA_ROOTS": "/site.pem"}
        volumes = [
            f"{self.folder / mount['name']}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"
            for mount in spec["volumeMounts"]
        ]
        volumes.append(f"{self.site.certificate}:/site.pem:ro")
        as_shipped = {name: value for name, value in env.items() if name not in self.addresses}
        run(self.image.container(as_shipped, volumes).main(["check"]))
        container = self.image.container(env, volumes)
        # buildah has no read-only root, but one that belongs to somebody else is as closed.
        run(["chown", "--recursive", "0:0", container.root])
        return container

    def expand(self, text: str) -> str:
        text = re.sub(r"\$\((\w+)\)", lambda reference: self.secret[reference[1]], text)
        return text.replace("curtsy-redis:6379", self.redis)


def objects(manifest: str) -> dict[str, Spec]:
    """The first of each kind."""
    return {o["kind"]: o for o in reversed(list(yaml.safe_load_all((DEPLOY / "kubernetes" / manifest).read_text())))}


def variables(container: Spec) -> Variables:
    return {variable["name"]: variable["value"] for variable in container.get("env", [])}


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda path: path.name)
def test_a_manifest_fits_the_strict_schemas_and_names_this_version(manifest: Path, binary: Path) -> None:
    assert f"image: {run([binary, '--version']).strip().replace(' ', ':')}\n" in manifest.read_text()
    for version in ("1.30" if manifest.stem == "fleet" else "1.29", "1.37"):
        for resource in yaml.safe_load_all(manifest.read_text()):
            kubernetes_validate.validate(resource, version, strict=True)


def test_the_sidecars_scraper_fetches_https_and_never_sees_the_key(image: Image, site: Site, tmp_path: Path) -> None:
    # The bundle is the sidecar's only if its container gets this setting too.
    secret = {"CURTSY_ADMIN__TOKEN": "secret", "CURTSY_STATE_DIR": "/var/lib/curtsy/elsewhere"}
    pod = Pod("sidecar.yaml", secret, image, site, tmp_path)
    (sidecar, _, trust), [scraper] = pod.spec["initContainers"], pod.spec["containers"]
    assert trust["env"] == sidecar["env"]
    assert sidecar["restartPolicy"] == "Always", "only a native sidecar lets the Job end"
    [mount] = scraper["volumeMounts"]
    moves = {"127.0.0.1:4290": pod.addresses["CURTSY_LISTEN"], mount["mountPath"]: str(tmp_path / mount["name"])}
    env = yaml.safe_load(replaced(yaml.safe_dump(variables(scraper)), moves))

    curtsy = pod.container(sidecar)
    with started(curtsy.main(sidecar.get("args"))):
        wait_until(lambda: run(curtsy.exec(sidecar["startupProbe"]["exec"]["command"])))
        run(pod.container(trust).main(trust["args"]))
        assert run([*scraper["command"][:-1], site.url], env) == PAGE
        run(curtsy.exec(sidecar["livenessProbe"]["exec"]["command"]))
        assert 'outcome="ok"} 1' in get(f"http://{pod.addresses['CURTSY_ADMIN__LISTEN']}/metrics")

    [bundle] = (tmp_path / mount["name"]).iterdir()
    assert bundle.read_text().count("BEGIN CERTIFICATE") > 10 and "PRIVATE KEY" not in bundle.read_text()


def test_the_sidecar_starts_from_the_export_in_its_config_map(image: Image, site: Site, tmp_path: Path) -> None:
    pod = Pod("sidecar.yaml", {"CURTSY_ADMIN__TOKEN": "secret"}, image, site, tmp_path)
    sidecar, importer, _ = pod.spec["initContainers"]
    learned, now = tmp_path / "config/learned.json", datetime.now(UTC).isoformat()
    knee = {"exit": "direct", "scope": "exit", "rate": 5, "basis": "pushback", "measured_at": now, "allowance": 9}

    curtsy, importing = pod.container(sidecar), pod.container(importer)
    with started(curtsy.main(sidecar.get("args"))):
        wait_until(lambda: run(curtsy.exec(sidecar["startupProbe"]["exec"]["command"])))
        assert "Took 0," in run(importing.main(importer["args"]))
        export = json.loads(learned.read_text()) | {"origins": [{"origin": "shop.test", "knees": [knee]}]}
        learned.write_text(json.dumps(export))
        assert "Took 1," in run(importing.main(importer["args"]))
        [origin] = json.loads(run(curtsy.exec(["curtsy", "export"])))["origins"]
        assert (origin["origin"], origin["knees"][0]["rate"]) == ("shop.test", 5)


def test_the_shared_service_asks_for_a_password_and_keeps_its_ca(image: Image, site: Site, tmp_path: Path) -> None:
    secret = {"CURTSY_ACCESS__USERS": "scraper:007", "CURTSY_ADMIN__TOKEN": "secret"}
    injected = {"CURTSY_PORT": "tcp://192.0.2.1:4290", "CURTSY_SERVICE_HOST": "192.0.2.1"}
    pod = Pod("shared.yaml", secret | injected, image, site, tmp_path)
    [spec], service = pod.spec["containers"], pod.objects["Service"]["spec"]
    assert service["selector"] == pod.template["metadata"]["labels"]
    assert {port["targetPort"] for port in service["ports"]} == {port["name"] for port in spec["ports"]}
    proxy, admin = pod.addresses["CURTSY_LISTEN"], pod.addresses["CURTSY_ADMIN__LISTEN"]

    with started(pod.container(spec).main()):
        await_curtsy(pod.addresses)
        for probe in ("readinessProbe", "livenessProbe"):
            get(f"http://{admin}{spec[probe]['httpGet']['path']}", {"Host": "192.0.2.1:4291"})
        ca = tmp_path / "ca.pem"
        ca.write_text(get(f"http://{admin}/ca.pem", {"Host": "curtsy:4291"}))
        assert ca.read_text() == (tmp_path / "state/ca.pem").read_text()
        assert site.fetch_through(f"http://scraper:007@{proxy}", ca) == PAGE
        with pytest.raises(AssertionError, match="407"):
            site.fetch_through(proxy, ca)


def test_a_fleets_pods_find_each_other_and_sign_with_one_ca(
    binary: Path, image: Image, site: Site, tmp_path: Path
) -> None:
    run([binary, "ca"], {"CURTSY_STATE_DIR": "."}, tmp_path)
    secret = {"CURTSY_ACCESS__USERS": "scraper:007", "CURTSY_ADMIN__TOKEN": "secret", "REDIS_PASSWORD": "008"}
    first, second = pods = [Pod("fleet.yaml", secret, image, site, tmp_path / name) for name in ("first", "second")]
    second.redis = first.redis
    for pod in pods:
        for source, name in (("ca.pem", "tls.crt"), ("ca.key", "tls.key")):
            shutil.copyfile(tmp_path / source, pod.folder / "ca" / name)
    [redis] = first.objects["StatefulSet"]["spec"]["template"]["spec"]["containers"]

    def the_first_counts_two() -> None:
        assert "curtsy_fleet_instances 2" in get(f"http://{first.addresses['CURTSY_ADMIN__LISTEN']}/metrics")

    with (
        started([*map(first.expand, redis["command"]), *redis_at(first.redis, tmp_path)]),
        started(first.container(first.spec["containers"][0]).main()),
        started(second.container(second.spec["containers"][0]).main()),
    ):
        for pod in pods:
            await_curtsy(pod.addresses)
            proxy = f"http://scraper:007@{pod.addresses['CURTSY_LISTEN']}"
            assert site.fetch_through(proxy, tmp_path / "ca.pem") == PAGE
        wait_until(the_first_counts_two)
