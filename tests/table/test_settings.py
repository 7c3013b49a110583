"""An append only adds to the stored settings, and `configure` replaces them."""

import pytest

from virtualref.table.settings import Settings

STORED = {
    "dim_names": {"data": ["y", "x"]},
    "rename": {"2t": "t2m"},
    "isel": {"expver": 0},
    "set_attrs": {"t2m": {"units": "K"}},
    "promote": {"angle": "where/elangle"},
    "expand": ["height"],
    "prefer": ["not:*_preliminary*"],
}


@pytest.mark.parametrize("empty", [None, {}])
@pytest.mark.parametrize("name", STORED)
def test_an_empty_value_adds_nothing_to_a_merge_and_resets_in_a_replace(name, empty):
    settings = Settings.from_keywords(STORED)
    assert settings.merge({name: empty})[name] == STORED[name]
    assert not settings.replace({name: empty})[name]
