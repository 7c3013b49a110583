"""Checking an error by its data, and not by its wording."""

import re
from contextlib import contextmanager

import pytest

import virtualref as vr


@contextmanager
def raises(code, *patterns, kind=vr.VirtualRefError):
    """Expect an error with this code. Each pattern must be found in its message, where a dot matches a line break."""
    with pytest.raises(kind) as caught:
        yield caught
    assert caught.value.code == code, str(caught.value)
    for pattern in patterns:
        assert re.search(pattern, str(caught.value), re.DOTALL), f"{pattern!r} is not in: {caught.value}"


def advised_settings(error):
    """Return the keyword arguments of each remedy that has some, in the error's order."""
    return [dict(remedy.settings) for remedy in error.remedies if remedy.settings]
