import pytest

from tests.support.samples import combine_samples, padded, write_samples


@pytest.fixture(scope="session")
def ragged(tmp_path_factory):
    """References to samples of 8 x 8 pixels with different numbers of dates, and the oracle."""
    paths = write_samples(tmp_path_factory.mktemp("ragged"), [5, 12, 1, 8, 9, 3])
    return combine_samples(paths), padded(paths)
