import shutil

import pytest

from subzarr.infra.synthetic import write_tiles
from subzarr.tasks import columns
from tests.helpers import build, objects


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    write_tiles(folder, [(46, 10), (46, 11), (46, 12)], rows=120)
    return folder


@pytest.fixture
def tiles(pristine, tmp_path):
    """Three small tiles in a row, which the test may spoil."""
    return shutil.copytree(pristine, tmp_path / "tiles")


@pytest.fixture(scope="session")
def clean(pristine, tmp_path_factory):
    """The objects of an undisturbed build of those tiles, by ancestor level."""
    folder = tmp_path_factory.mktemp("clean")
    return {
        n: objects(build(folder / str(n), pristine, level=10, ancestor_level=n).url) for n in (5, 6)
    }


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(columns.column_task, "retry_delay_seconds", [0.05, 0.1])
    monkeypatch.setattr("subzarr.layout.retries._PAUSES", (0.01, 0.01))
