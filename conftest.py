import numpy as np
import pytest
import xarray as xr

import virtualref as vr


@pytest.fixture(autouse=True)
def doctests(request, doctest_namespace):
    """The examples in docstrings run in an empty folder, with the usual imports."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        doctest_namespace.update(np=np, xr=xr, vr=vr)
