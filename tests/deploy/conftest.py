"""Run these tests through scripts/check-deploy, which installs the programs that they use."""

from collections.abc import Iterator
from pathlib import Path

import https_site
import pytest
from image import Image


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--binary", type=Path, help="the curtsy to try")
    parser.addoption("--release", action="store_true", help="it is the static release build")


@pytest.fixture(scope="session")
def binary(request: pytest.FixtureRequest) -> Path:
    return request.config.getoption("--binary").resolve()


@pytest.fixture
def release(request: pytest.FixtureRequest) -> None:
    if not request.config.getoption("--release"):
        pytest.skip("needs --release")


@pytest.fixture(scope="session")
def image(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Image:
    return Image(binary, tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="session")
def site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[https_site.Site]:
    with https_site.serving(tmp_path_factory.mktemp("site")) as site:
        yield site
