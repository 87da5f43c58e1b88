import subprocess

import pytest
from https_site import PAGE, Site
from image import ROOTS, Image
from rig import await_curtsy, environment, listeners, run, started


def test_the_image_proxies_https_without_root_and_knows_its_health(image: Image, site: Site) -> None:
    env = listeners()
    container = image.container(env, [])
    # The site is trusted through the image's own store, which shows that curtsy finds it.
    with (container.root / ROOTS[1:]).open("a") as roots:
        roots.write(site.certificate.read_text())
    health = container.exec(image.config["Healthcheck"]["Test"][1:])
    assert subprocess.run(health, check=False, env=environment(None)).returncode == 1

    with started(container.main()):
        await_curtsy(env)
        run(health)
        state = container.root / "var/lib/curtsy"
        assert site.fetch_through(env["CURTSY_LISTEN"], state / "ca.pem") == PAGE
        assert (state / "ca.key").stat().st_uid == 65532


@pytest.mark.usefixtures("release")
def test_the_image_is_one_binary_and_the_roots_in_under_25_mb(image: Image) -> None:
    files = [path for path in image.container({}, []).root.rglob("*") if path.is_file()]
    assert sorted(path.name for path in files) == ["ca-certificates.crt", "curtsy"]
    size = sum(path.stat().st_size for path in files)
    print(f"the image holds {size / 1e6:.1f} MB")
    assert size < 25e6
