from types import SimpleNamespace

import numpy as np
import pytest

import virtualref as vr
from tests.support.drifts import PACKED, expected_dataset
from tests.support.files import forecast, write
from tests.support.serving import latest, serving
from virtualref.server import versions

ENCODINGS = [
    {"chunks": (1, 2, 3, 4)},
    {"chunks": (1, 4, 5, 3), "release_units": "days since 2023-06-01"},
    {"chunks": None},
    {"chunks": (1, 1, 5, 6), **PACKED},
]


def release(number):
    """Zeros are among its values, `wind` comes and goes, and one file is upside down."""
    dataset = forecast(number, variables=("t2m", "wind") if number != 1 else ("t2m",))
    dataset["t2m"][..., 0, 0] = 0
    return dataset.isel(lat=slice(None, None, -1)) if number == 2 else dataset


def write_archive(folder):
    paths = []
    for number, encoding in enumerate(ENCODINGS):
        paths.append(write(dataset := release(number), folder / f"secret_{number}.nc", **encoding))
        counts = np.resize([0, 255, number, 1], dataset["t2m"].shape)
        more = {"count": counts.astype("u1"), "total": counts.astype("i4"), "ratio": counts / 7, "wet": counts > 0}
        dataset.drop_vars(dataset.variables).assign(
            {name: (dataset["t2m"].dims, values) for name, values in more.items()}
        ).to_netcdf(paths[-1], mode="a", encoding={"ratio": {"_FillValue": None}})
    catalog = vr.Catalog(folder / "data.vref")
    catalog.append(paths)
    return SimpleNamespace(catalog=catalog, paths=paths, expected=expected_dataset(paths))


@pytest.fixture
def eager(monkeypatch):
    """The server asks the catalog at every request."""
    monkeypatch.setattr(versions, "FRESH_SECONDS", 0)


@pytest.fixture
def archive(tmp_path):
    """A drifted archive with gaps, to be changed."""
    return write_archive(tmp_path)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The same, served, and not to be changed."""
    found = write_archive(tmp_path_factory.mktemp("site"))
    with serving(found.catalog, chunks={"lat": 2}) as url:
        yield SimpleNamespace(**vars(found), url=url, **latest(url))
