"""Settings for ODIM_H5, the weather radars' format, which keeps in groups of attributes what CF keeps on variables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from virtualref.concat.refusals import Fix
from virtualref.formats.odim import has_odim_header, most_local, what_groups
from virtualref.model.meaning import ODIM_UNITS, QUANTITY, UNDETECT, is_same
from virtualref.model.stored import Scan, join_path, split_path

_AXES = dict.fromkeys(("SCAN", "PVOL"), ("azimuth", "range")) | dict.fromkeys(("IMAGE", "COMP", "CVOL"), ("y", "x"))
_FROM_WHAT = {"scale_factor": "gain", "add_offset": "offset", "_FillValue": "nodata"}
# Where nothing was detected, these have the lowest value of their scale, which is true. In a velocity it would not be.
_AMOUNTS = ("DBZH", "DBZV", "DBZ", "TH", "TV", "RATE", "ACRR")


def is_odim(scan: Scan) -> bool:
    return has_odim_header(scan.groups) and any(split_path(path)[1] == "data" for path in scan.arrays)


def quantity_path(trees: Sequence[Scan], group: str) -> str:
    """Where each file says what it holds, if each has one dataset and they hold different things. Else ""."""
    datasets = [path for path in _datasets(trees, group) if "quality" not in path]
    if len(datasets) != 1:
        return ""
    path = _what(trees, datasets[0], "quantity")
    is_in_all = all(most_local(scan.groups, datasets[0], path) == path for scan in trees)
    return path if is_in_all and len(_values(trees, path)) > 1 else ""


def odim_settings(trees: Sequence[Scan], group: str) -> Iterator[tuple[Fix, str]]:
    """Each with its reason. `trees` are scans of whole files, of which `group` will be taken."""
    datasets = _datasets(trees, group)
    kinds = {_AXES.get(str(scan.groups["what"]["object"])) for scan in trees}
    ranks = {len(scan.arrays[path].dims) for scan in trees for path in datasets if path in scan.arrays}
    if len(kinds) == 1 and (axes := kinds.pop()) and ranks == {2}:
        yield {"dim_names": {"data": list(axes)}}, "ODIM does not name its axes"
    attrs = {
        path: found for path in datasets if (found := _attrs(trees, path, is_mixed=bool(quantity_path(trees, group))))
    }
    reason = "each file's own gain, offset and nodata give physical units. undetect is masked too, but for reflectivity"
    yield {"set_attrs": attrs}, f"{reason} and rain, where it is the lowest value"
    sweeps, promote = list(dict.fromkeys(path.partition("/")[0] for path in datasets)), {}
    for sweep in sweeps:
        having = [scan for scan in trees if sweep in scan.groups]
        keys = {"angle": "elangle", "rscale": "rscale", "rstart": "rstart"}
        keys |= {"nrays": "nrays"} if len(_values(having, f"{sweep}/where/nrays")) > 1 else {}
        for name, key in keys.items():
            if all(key in scan.groups.get(f"{sweep}/where", ()) for scan in having):
                promote[join_path(sweep if len(sweeps) > 1 else "", name)] = f"{sweep}/where/{key}"
    rays = ". The sweeps differ in nrays, so an azimuth's number is no one bearing" * ("nrays" in str(promote))
    yield {"promote": promote}, f"each sweep keeps its own elevation angle, and the start and length of its bins{rays}"
    site = [key for key in ("lat", "lon", "height") if all(key in scan.groups.get("where", ()) for scan in trees)]
    if any(len(_values(trees, f"where/{key}")) > 1 for key in site):
        yield {"promote": {f"radar_{key}": f"where/{key}" for key in site}}, "the files are from several places"


def _datasets(trees: Sequence[Scan], group: str) -> list[str]:
    paths = dict.fromkeys(path for scan in trees for path in scan.arrays if split_path(path)[1] == "data")
    return [path for path in paths if path.startswith(f"{group}/".lstrip("/"))]


def _what(trees: Sequence[Scan], dataset: str, name: str) -> str:
    """Return the most local path at which any file has this attribute of a dataset, or ""."""
    groups = what_groups(dataset)
    having = [scan for scan in trees if dataset in scan.arrays]
    found = [next((at for at in groups if name in scan.groups.get(at, ())), "") for scan in having]
    nearest = min(filter(None, found), key=groups.index, default="")
    return nearest and f"{nearest}/{name}"


def _values(trees: Sequence[Scan], path: str, dataset: str = "") -> list[Any]:
    """List the distinct values of an attribute. For a `dataset`, each file's most local one counts."""
    values = []
    for scan in trees:
        group, name = split_path(most_local(scan.groups, dataset, path) or path)
        if name in scan.groups.get(group, ()):
            values.append(scan.groups[group][name])
    return list({str(value): value for value in values}.values())


def _attrs(trees: Sequence[Scan], dataset: str, *, is_mixed: bool) -> Mapping[str, str]:
    paths = {name: _what(trees, dataset, key) for name, key in _FROM_WHAT.items()}
    quantity, undetect = _what(trees, dataset, "quantity"), _what(trees, dataset, "undetect")
    quantities = _values(trees, quantity, dataset)
    marks = _values(trees, undetect, dataset)
    is_lowest = all(str(one) in _AMOUNTS for one in quantities) and all(is_same(mark, 0) for mark in marks)
    paths[UNDETECT if is_lowest else "missing_value"] = undetect  # so that a file with another is refused
    paths[QUANTITY] = "" if is_mixed else quantity
    attrs = {name: f"attr:{path}" for name, path in paths.items() if path}
    if len(quantities) == 1 and str(quantities[0]) in ODIM_UNITS:
        attrs["units"] = ODIM_UNITS[str(quantities[0])]
    return attrs
