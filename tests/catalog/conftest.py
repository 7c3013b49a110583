import multiprocessing
import shutil

import pytest

import virtualref as vr
from tests.support.files import release_file


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """Releases 0 to 9, whose chunks change at release 2. No test changes them."""
    folder = tmp_path_factory.mktemp("originals")
    return [release_file(folder, n, chunks=(1, 2, 3, 4) if n < 2 else (1, 3, 5, 6)) for n in range(10)]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def arrive(originals, data):
    """Copies releases into `data`, and gives their paths."""
    return lambda *numbers: [str(shutil.copy(originals[number], data)) for number in numbers]


@pytest.fixture
def catalog(tmp_path):
    return vr.Catalog(tmp_path / "forecasts.vref")


@pytest.fixture(scope="session")
def processes():
    """Starts real processes without importing everything again for each."""
    context = multiprocessing.get_context("forkserver")
    late = ["virtualref.api.catalog", "pyarrow.compute", "pyarrow.pandas_compat", "dask.array", "cftime", "s3fs"]
    context.set_forkserver_preload(["tests.catalog.writers", *late])
    return context
