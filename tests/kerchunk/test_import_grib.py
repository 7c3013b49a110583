"""GRIB fields keep their identity when they come as references, or from another catalog."""

import os

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.grib import T2M, T, pressure, write
from tests.update.test_grib_makers import TWINS, constant, values_by_day, write_day
from tests.update.test_grib_makers_in_format_2 import STORED, sound
from tests.update.test_grib_names_in_format_2 import copy_of
from virtualref.errors import ScanError, StaleSourceError

BY_RUN = {"dim": ["time", "step"], "workers": 1}
OTHER_CENTRE = T2M | {"centre": 54}
OBSERVED = T2M | {"typeOfGeneratingProcess": 8}
ROUTES = {"references": lambda references: references, "export": lambda references: references.to_dict()}


def values_of(references):
    """Return the distinct values of each variable."""
    variables = references.to_xarray().data_vars.items()
    return {name: np.unique(variable.values[variable.notnull()]).tolist() for name, variable in variables}


@pytest.mark.parametrize(("other", "route"), [(OTHER_CENTRE, "export"), (OBSERVED, "references")])
def test_two_sets_that_name_their_fields_the_other_way_round(tmp_path, other, route):
    paths = [write_day(tmp_path, day, (keys, day)) for day, keys in enumerate([T2M, other, other, T2M, other], 1)]
    sets = [ROUTES[route](vr.combine(some, **BY_RUN)) for some in (paths[:2], paths[2:4])]
    combined = vr.combine([*sets, paths[4]], **BY_RUN)
    assert sorted(values_of(combined).values()) == [[1, 4], [2, 3, 5]]
    xr.testing.assert_identical(combined.to_xarray(), vr.combine(paths, **BY_RUN).to_xarray())


def test_a_later_set_has_only_one_of_two_twins(tmp_path):
    usual, twin, name = TWINS["analyses"]
    paths = [write_day(tmp_path, 1, (usual, 1), (twin, 2)), write_day(tmp_path, 2, (twin, 3))]
    sets = [vr.combine(path, **BY_RUN) for path in paths]
    assert values_of(vr.combine(sets, **BY_RUN)) == {"t2m": [1], name: [2, 3]}


def test_names_that_are_free_stay(tmp_path):
    paths = [write_day(tmp_path, 1, (T2M, 1)), write_day(tmp_path, 2, (OTHER_CENTRE, 2))]
    first = vr.Catalog(tmp_path / "first.vref")
    first.append(paths, **BY_RUN)
    first.drop(sources=paths[0])
    second = vr.Catalog(tmp_path / "second.vref")
    second.append(first.load().to_dict(), **BY_RUN)
    assert second.append([*paths, write_day(tmp_path, 3, (OTHER_CENTRE, 3))]).unchanged == [paths[1]]
    assert values_of(second.load()) == {"t2m": [1], "t2m_centre54": [2, 3]}


def test_a_renamed_file_keeps_its_drops(tmp_path):
    steps = [(OTHER_CENTRE, 2), (OTHER_CENTRE | {"step": 3}, -999)]
    path = write_day(tmp_path, 2, *steps)
    catalog = vr.Catalog(tmp_path / "c.vref")
    catalog.append(path, **BY_RUN)
    catalog.drop(labels={"step": np.timedelta64(3, "h")})
    sources = [write_day(tmp_path, 1, (T2M, 1)), catalog]
    assert values_of(vr.combine(sources, **BY_RUN)) == {"t2m": [1], "t2m_centre54": [2]}

    os.remove(path)
    with pytest.raises(ScanError, match=r"2\.grib: its fields need other names"):
        vr.combine(sources, **BY_RUN)


def test_centres_that_the_references_join_stay_joined(tmp_path):
    paths = [write_day(tmp_path, 1, (T2M, 1)), write_day(tmp_path, 2, (OTHER_CENTRE, 2))]
    joined = vr.combine(paths, rename={"t2m_centre54": "t2m"}, **BY_RUN)
    assert values_of(vr.combine(joined.to_dict(), **BY_RUN)) == {"t2m": [1, 2]}

    dims = ["origin", "time", "step"]
    exports = [vr.combine(path, dim=dims, label={"origin": r"regex:(\d)\.grib"}).to_dict() for path in paths]
    assert values_of(vr.combine(exports, dim=dims)) == {"t2m": [1, 2]}


def test_references_that_give_two_centres_one_new_name_are_refused(tmp_path):
    paths = [write_day(tmp_path, 1, (T2M, 1)), write_day(tmp_path, 2, (OTHER_CENTRE, 2))]
    exports = [vr.combine(path, rename={"t2m": "air"}, **BY_RUN).to_dict() for path in paths]
    with pytest.raises(ScanError, match=r"2\.grib: its fields need other names"):
        vr.combine(exports, **BY_RUN)


def test_loaded_references_refuse_a_file_that_has_another_field_now(tmp_path):
    paths = [write_day(tmp_path, day, (T2M, day)) for day in (1, 2)]
    exported = vr.load(vr.combine(paths, **BY_RUN).to_dict()).to_dict()
    write_day(tmp_path, 2, (T2M | {"generatingProcessIdentifier": 9}, 7))
    assert values_of(vr.load(exported)) == {"t2m": [1, 7]}
    for other in (OTHER_CENTRE, OBSERVED):
        write_day(tmp_path, 2, (other, 7))
        with pytest.raises(StaleSourceError, match=r"2\.grib .* another kind or maker of field"):
            values_of(vr.load(exported))


def test_a_cell_that_no_file_has_is_no_source(tmp_path):
    paths = [write_day(tmp_path, 1, (T2M, 1)), write_day(tmp_path, 2, (T2M | {"step": 3}, 2))]
    exported = vr.combine(paths, **BY_RUN).to_dict()
    assert vr.Catalog(tmp_path / "c.vref").append(exported, **BY_RUN).added == paths


def test_levels_that_the_references_have_in_another_order(tmp_path):
    path = write(tmp_path / "a.grib", *(constant(T | pressure(level), level) for level in (850, 500)))
    dims = ["time", "step", "isobaricInhPa"]
    imported = vr.combine(vr.combine(path, dim=dims).to_dict(), dim=dims).to_xarray()
    assert (imported.t == imported.isobaricInhPa).all()


def test_a_catalog_of_format_2_is_combined_as_it_is_appended_to(tmp_path):
    catalog = copy_of(STORED, tmp_path)
    path = write(tmp_path / "3.grib2", *sound(3)[::-1])
    combined = values_by_day(vr.combine([catalog, path]))
    catalog.append(path)
    assert combined == values_by_day(catalog.load())
