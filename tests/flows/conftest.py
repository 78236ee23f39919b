import shutil

import pytest

from subzarr.infra.synthetic import write_tiles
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
