"""Where ODIM_H5, the weather radars' format, says what a dataset holds and how it is packed.

A sweep's `what` group speaks for all of its datasets, and a dataset's own `what` group takes precedence over it.
"""

from collections.abc import Mapping

from virtualref.model.stored import Attrs, ancestors, join_path, split_path

_DESCRIBING = ("gain", "offset", "nodata", "undetect", "quantity")


def has_odim_header(groups: Mapping[str, Attrs]) -> bool:
    return {"object", "date", "time"} <= groups.get("what", {}).keys()


def what_groups(dataset: str) -> list[str]:
    """List the groups that may describe a dataset, the most local first. A quality field inherits nothing."""
    groups = [join_path(group, "what") for group in ancestors(dataset) if group]
    return groups[:1] if "quality" in dataset else groups


def most_local(groups: Mapping[str, Attrs], dataset: str, path: str) -> str:
    """Return the path of the attribute that holds for a dataset, given its path at any level.

    Return "" if the file has it at no level, or if `path` is not one of ODIM's for this dataset.

    >>> groups = {"what": dict.fromkeys(["object", "date", "time"]), "dataset1/data1/what": {"gain": 0.5}}
    >>> most_local(groups, "dataset1/data1/data", "dataset1/what/gain")
    'dataset1/data1/what/gain'
    """
    owner, name = split_path(path.lstrip("/"))
    if name not in _DESCRIBING or split_path(dataset)[1] != "data" or not has_odim_header(groups):
        return ""
    levels = what_groups(dataset)
    if owner not in levels:
        return ""
    return next((f"{level}/{name}" for level in levels if name in groups.get(level, ())), "")
