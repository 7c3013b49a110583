import gc
import multiprocessing
import os
import shutil
import uuid

import pytest
from hypothesis import HealthCheck, settings

import virtualref as vr
from tests.support.files import release_file
from tests.support.poison import poison_fresh_buffers
from tests.support.servers import FileServer, azurite_server, moto_server, sftp_server

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
poison_fresh_buffers()

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=1000)
settings.register_profile("seeded", settings.get_profile("quick"), derandomize=False)
settings.load_profile("quick")


def pytest_configure(config):
    """Let `--hypothesis-seed` take effect. Hypothesis ignores it in a profile that is derandomized."""
    if config.getoption("hypothesis_seed") is not None and config.getoption("hypothesis_profile") is None:
        settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries are loaded by now, and the collector need not go through their objects again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Makes `tmp_path` the working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def s3():
    """The storage options of an S3 server."""
    with moto_server() as options:
        yield options


@pytest.fixture
def bucket(s3):
    """The URL of a new, empty bucket."""
    import s3fs

    name = f"test-{uuid.uuid4().hex}"
    s3fs.S3FileSystem(**s3).call_s3("create_bucket", Bucket=name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def azure():
    """The storage options of an Azure Blob server."""
    pytest.importorskip("adlfs")
    if not (command := shutil.which("azurite-blob")):
        pytest.skip("Azurite is not installed: npm install --global azurite")
    with azurite_server(command) as options:
        yield options


@pytest.fixture
def container(azure):
    """The URL of a new, empty container."""
    import adlfs

    name = f"test-{uuid.uuid4().hex}"
    adlfs.AzureBlobFileSystem(**azure).mkdir(name)
    return f"abfs://{name}@account.dfs.core.windows.net"


@pytest.fixture(scope="session")
def sftp():
    """The URL of the root folder on an SFTP server, and its storage options."""
    with sftp_server() as server:
        yield server


@pytest.fixture
def http(tmp_path):
    """An HTTP server for `tmp_path`."""
    with FileServer(tmp_path) as server:
        yield server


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
