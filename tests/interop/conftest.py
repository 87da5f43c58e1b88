from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from servers import Bench


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--all-clients", action="store_true", help="also run the clients that are slow to install")


@pytest.fixture
def bench(tmp_path: Path) -> Iterator[Bench]:
    with ExitStack() as stack:
        yield Bench(tmp_path, stack)
