"""Settings for ODIM_H5, the convention of weather radars.

ODIM keeps in groups of attributes ("what", "where" and "how") the metadata that CF keeps on variables. Throughout this
module, `trees` are scans of whole files, and a `dataset` is the path of an array named "data".
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from virtualref.advice.conventions.advice import ConventionAdvice
from virtualref.advice.steps import Step
from virtualref.formats.odim.attributes import (
    CF_PACKING,
    changed_units,
    is_dataset,
    levels,
    most_local,
    undetect_is_a_value,
    unit_in,
    value_for,
)
from virtualref.formats.odim.description import HARMLESS, variable_name
from virtualref.model.semantic_attrs import ODIM_UNITS, QUANTITY, UNDETECT
from virtualref.model.stored import Scan, join_path, split_path

_POLAR_AXES = ("azimuth", "range")
_MAP_AXES = ("y", "x")
_AXES = {"SCAN": _POLAR_AXES, "PVOL": _POLAR_AXES, "IMAGE": _MAP_AXES, "COMP": _MAP_AXES, "CVOL": _MAP_AXES}
_CORNERS = tuple(f"{corner}_{axis}" for corner in ("LL", "UL", "UR", "LR") for axis in ("lon", "lat"))
# These place the data. Each file shows its own even if all agree, so that a later file may differ. Any other
# attribute is shown where the files differ in it.
_PLACING = (
    *("elangle", "rscale", "rstart", "lat", "lon", "height", "projdef", "xscale", "yscale", *_CORNERS, "prodpar"),
    *("startaz", "stopaz", "startel", "stopel", "az_angle", "minheight", "maxheight", "interval"),
    *("start_lon", "start_lat", "stop_lon", "stop_lat"),
)


def advise(trees: Sequence[Scan], group: str) -> ConventionAdvice | None:
    """Return the settings for one group of some ODIM files, or None unless all the files are ODIM."""
    if not all(map(_is_odim, trees)):
        return None
    steps = [step for step in _find_steps(trees, group) if any(step.settings.values())]
    quantity_path = _varying_quantity_path(trees, group)
    return ConventionAdvice(steps, attribute_dims={"quantity": quantity_path} if quantity_path else {})


def _is_odim(scan: Scan) -> bool:
    """Return whether the scan of a whole file has any ODIM dataset."""
    return any(is_dataset(scan.groups, path) for path in scan.arrays)


def _varying_quantity_path(trees: Sequence[Scan], group: str) -> str:
    """Return the path of the attribute "quantity" if each file has one dataset and they differ in it, or else ""."""
    datasets = [path for path in _dataset_paths(trees, group) if "quality" not in path]
    if len(datasets) != 1:
        return ""
    path = _nearest_path(trees, datasets[0], "what", "quantity")
    is_in_all = all(most_local(scan.groups, datasets[0], path) == path for scan in trees)
    return path if is_in_all and len(_distinct_values(trees, datasets[0], "what", "quantity")) > 1 else ""


def _find_steps(trees: Sequence[Scan], group: str) -> Iterator[Step]:
    """Yield the settings that name the axes, unpack the values and keep each file's position. Some may be empty."""
    datasets = _dataset_paths(trees, group)
    kinds = {_AXES.get(str(scan.groups["what"]["object"])) for scan in trees}
    axes = kinds.pop() if len(kinds) == 1 else None
    ranks = {len(scan.arrays[path].dims) for scan in trees for path in datasets if path in scan.arrays}
    if axes and ranks == {2}:
        yield Step({"dim_names": {"data": list(axes)}}, "ODIM does not name its axes")

    is_mixed = bool(_varying_quantity_path(trees, group))
    attrs = {path: _attrs_for_dataset(trees, path, is_mixed=is_mixed) for path in datasets}
    reason = (
        "each file's own gain, offset and nodata give its values in physical units. The value undetect is masked "
        "too, unless it stands for no rain or for the lowest reflectivity"
    )
    yield Step({"set_attrs": {path: given for path, given in attrs.items() if given}}, reason)

    if f"{group}/data" not in datasets:
        reason = "a sweep or a quantity that first appears in a later file must be unpacked too"
        yield Step({"set_attrs": _attrs_for_later_datasets(trees, datasets)}, reason)

    promote = _placing_attributes(trees, [path for path in datasets if "quality" not in path])
    reason = "each file has its own site and sweep, or its own area"
    if any(path.endswith("/nrays") for path in promote.values()):
        reason += ". The sweeps differ in nrays, so a position along the azimuth is not always the same bearing"
    yield Step({"promote": promote}, reason)

    units = {}
    for name, path in promote.items():
        if changed_units(path):
            units[split_path(name)[1]] = {"units": changed_units(path)[1]}
    yield Step({"set_attrs": units}, "ODIM changed a unit in version 2.4, so the values of older files are converted")


def _attrs_for_later_datasets(trees: Sequence[Scan], datasets: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return the entry of `set_attrs` that unpacks any dataset, by those attributes that all present datasets have."""
    measured = [(scan, path) for scan in trees for path in datasets if path in scan.arrays and "quality" not in path]
    attrs = {
        cf_name: f"attr:what/{odim_name}"
        for cf_name, odim_name in CF_PACKING.items()
        if all(value_for(scan.groups, path, "what", odim_name) is not None for scan, path in measured)
    }
    return {"data": attrs} if attrs else {}


def _placing_attributes(trees: Sequence[Scan], datasets: Sequence[str]) -> dict[str, str]:
    """Return the setting `promote` for the attributes that say where the values of the given datasets lie."""
    names = dict.fromkeys([("what", "product"), ("what", "prodpar")])
    for dataset in datasets:
        for scan, where in itertools.product(trees, levels(dataset, "where")):
            names |= dict.fromkeys(("where", name) for name in scan.groups.get(where, ()))
    sweeps = {dataset.partition("/")[0] for dataset in datasets}
    promote = {}
    for kind, name in names:
        paths = {dataset: _nearest_path(trees, dataset, kind, name) for dataset in datasets}
        paths = {dataset: path for dataset, path in paths.items() if _is_worth_showing(trees, dataset, kind, name)}
        is_at_one_level = len({path.count("/") for path in paths.values()}) == 1
        needs_groups = len(sweeps) > 1 or len(set(paths.values())) > 1
        for dataset, path in paths.items():
            if not is_at_one_level:  # one level overrules another, so only a dataset's own path is unambiguous
                path = f"{levels(dataset, kind)[0]}/{name}"
            group = split_path(split_path(path)[0])[0] if needs_groups else ""
            promote[join_path(group, variable_name(name))] = path
    return promote


def _is_worth_showing(trees: Sequence[Scan], dataset: str, kind: str, name: str) -> bool:
    """Return whether an attribute should become a variable: if it places the data, or if the files differ in it."""
    if name in HARMLESS:
        return False
    having = [scan for scan in trees if dataset in scan.arrays]
    is_in_all = all(value_for(scan.groups, dataset, kind, name) is not None for scan in having)
    return (name in _PLACING and is_in_all) or len(_distinct_values(trees, dataset, kind, name)) > 1


def _dataset_paths(trees: Sequence[Scan], group: str) -> list[str]:
    """Return the paths of the datasets that any file has within a group."""
    paths = dict.fromkeys(path for scan in trees for path in scan.arrays if split_path(path)[1] == "data")
    return [path for path in paths if path.startswith(f"{group}/".lstrip("/"))]


def _nearest_path(trees: Sequence[Scan], dataset: str, kind: str, name: str) -> str:
    """Return the most local path at which any file has this attribute of a dataset, or ""."""
    having = [scan for scan in trees if dataset in scan.arrays]
    for group in levels(dataset, kind):
        if any(name in scan.groups.get(group, ()) for scan in having):
            return f"{group}/{name}"
    return ""


def _path_in_all(trees: Sequence[Scan], dataset: str, name: str) -> str:
    """Return where `set_attrs` can read an attribute of a dataset's `what` from every file, or "" if it cannot."""
    having = [scan for scan in trees if dataset in scan.arrays]
    if any(value_for(scan.groups, dataset, "what", name) is None for scan in having):
        return ""
    return _nearest_path(trees, dataset, "what", name)


def _distinct_values(trees: Sequence[Scan], dataset: str, kind: str, name: str) -> list[Any]:
    """List the distinct values that the files have for an attribute of a dataset."""
    values = (value_for(scan.groups, dataset, kind, name) for scan in trees if dataset in scan.arrays)
    return list({str(value): value for value in values if value is not None}.values())


def _attrs_for_dataset(trees: Sequence[Scan], dataset: str, *, is_mixed: bool) -> Mapping[str, str]:
    """Return the `set_attrs` entry that gives a dataset CF's attributes. `is_mixed` says that its quantity varies."""
    paths = {name: _path_in_all(trees, dataset, key) for name, key in CF_PACKING.items()}
    having = [scan for scan in trees if dataset in scan.arrays]
    are_values = [undetect_is_a_value(scan.groups, dataset, scan.arrays[dataset].layout.dtype) for scan in having]
    if not any(are_values):
        paths["missing_value"] = _path_in_all(trees, dataset, "undetect")
    elif len(_distinct_values(trees, dataset, "what", "undetect")) == 1:
        paths[UNDETECT] = _path_in_all(trees, dataset, "undetect")
    if not is_mixed:
        paths[QUANTITY] = _path_in_all(trees, dataset, "quantity")
    attrs = {name: f"attr:{path}" for name, path in paths.items() if path}
    quantities = [str(quantity) for quantity in _distinct_values(trees, dataset, "what", "quantity")]
    if len(quantities) == 1 and quantities[0] in ODIM_UNITS:
        attrs["units"] = ODIM_UNITS[quantities[0]]
    elif len(quantities) == 1 and all(unit_in(scan.groups, quantities[0]) for scan in having):
        attrs["units"] = changed_units(quantities[0])[1]
    return attrs
