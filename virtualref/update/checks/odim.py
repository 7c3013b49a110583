"""Comparing what ODIM_H5 datasets do not say of themselves: their description, and the unit that their version has."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from virtualref.formats.odim.attributes import CF_PACKING, changed_units, is_change_of_version
from virtualref.formats.odim.description import PACKING, attribute_paths, differing_names, variable_name
from virtualref.formats.preparation import FROM_ATTRIBUTE, entries_for
from virtualref.model.semantic_attrs import format_attr
from virtualref.model.stored import join_path, split_path
from virtualref.model.values import attrs_from_json
from virtualref.table.settings import Settings
from virtualref.update.rejections import Difference, Fix, joined, spelled

_SCALING = ("scale_factor", "add_offset")
_MOST_SHOWN = 3


def odim_differences(
    path: str, url: str, new: Mapping[str, Any], other: str, old: Mapping[str, Any], settings: Settings
) -> Iterator[Difference]:
    """Yield how the originals of a variable in the file at `url` differ from those in the file `other`."""
    unit = new.get("odim_unit", "")
    old_unit = old.get("odim_unit", "")
    if is_change_of_version(unit, old_unit):
        cause = "ODIM_H5 changed that unit in version 2.4."
        if "dBm" in (unit, old_unit):
            way_out = f"{cause} Combine these files separately, or do not promote this attribute."
            fix = {}
        else:
            fix = {"set_attrs": {path: {"units": old_unit}}}
            way_out = f"{cause} To convert the values, pass {spelled(fix)}, and no fixed scale_factor."
        yield Difference(path, url, f"is in {unit}", other, f"in {old_unit}", way_out, fix)

    if "odim" not in new or "odim" not in old:
        return
    values = _values(new)
    old_values = _values(old)
    if names := differing_names(values, old_values):
        paths = {name: at for name, at in _paths(new).items() if name in old_values}
        way_out, remedy = _way_out(path, names, paths, settings)
        facts = (path, url, f"has {_shown(names, values)}", other, _shown(names, old_values))
        yield Difference(*facts, way_out, remedy, {} if remedy else {"drop_variables": [path]})


def raw_newcomer(path: str, url: str, originals: str, other: str, settings: Settings) -> Iterator[Difference]:
    """Refuse a dataset that no earlier file has, if `set_attrs` unpacks others and would leave its counts raw."""
    new = json.loads(originals)
    unpacks_some = any(given.get(name) is not None for given in settings.set_attrs.values() for name in _SCALING)
    is_passed_over = _given(path, settings).keys().isdisjoint(_SCALING)
    packing = {name: value for name, value in _values(new).items() if name in CF_PACKING.values()}
    if unpacks_some and is_passed_over and differing_names(packing, {}):
        attrs = _unpacking(_paths(new), _given(path, settings))
        fix = {"set_attrs": {path: attrs}}
        waiver = spelled({"set_attrs": {path: {"scale_factor": None}}})
        way_out = f"Pass {spelled(fix)} to unpack it too, or {waiver} to keep its counts."
        yield Difference(path, url, "has raw counts", other, "is absent", way_out, fix)


def _values(originals: Mapping[str, Any]) -> dict[str, Any]:
    return {split_path(at)[1]: value for at, value in attrs_from_json(originals.get("odim", {})).items()}


def _paths(originals: Mapping[str, Any]) -> dict[str, str]:
    return {split_path(at)[1]: at for at in originals.get("odim", {})}


def _shown(names: Sequence[str], values: Mapping[str, Any]) -> str:
    texts = [f"{name} {format_attr(values.get(name))}{' m' if name == 'rstart' else ''}" for name in names]
    return ", ".join(texts if len(texts) <= _MOST_SHOWN else [*texts[:_MOST_SHOWN], "..."])


def _given(path: str, settings: Settings) -> dict[str, Any]:
    """Return the attributes that `set_attrs` gives a variable."""
    group = settings.group or ""
    entries = entries_for(join_path(group, path), group, settings.set_attrs)
    return {name: value for entry in entries for name, value in entry.items()}


def _way_out(path: str, names: Sequence[str], paths: Mapping[str, str], settings: Settings) -> tuple[str, Fix]:
    """Return the advice for files that differ in some attributes, and the settings that take both, if there are any.

    `paths` are those of the attributes that both files have, by name.
    """
    given = _given(path, settings)
    if any(name not in paths for name in names):
        return "Only one of these files states its packing. Correct the other, or combine them separately.", {}
    if "quantity" in names and given.get("units") is not None:
        return "These files hold different quantities. Combine them separately.", {}

    promotion = joined(_promotion(paths[name], settings) for name in names if name not in PACKING)
    packing = [name for name in names if name in PACKING]
    if not packing:
        shows = "to show each file's own beside its data"
        return f"These are different fields. Combine them separately. Or pass {spelled(promotion)} {shows}.", promotion

    attrs = _unpacking(paths, given)
    takes_undetect = "missing_value" not in given and not attrs.keys().isdisjoint(_SCALING)  # as unpacking does
    if "undetect" in packing and not takes_undetect:
        attrs["missing_value"] = FROM_ATTRIBUTE + paths["undetect"]
    attrs |= {name: FROM_ATTRIBUTE + paths[own] for name, own in CF_PACKING.items() if own in packing}
    fix = joined([{"set_attrs": {path: attrs}}, promotion])
    purpose = "to unpack each file by its own attributes" + (", and to show the others" if promotion else "")
    if fixed := [name for name in attrs if name in given]:
        cause = f"set_attrs does not read {' and '.join(fixed)} from each file."
        return f"{cause} Give `virtualref configure` {spelled(fix)} with the rest of those settings, {purpose}.", {}
    return f"Pass {spelled(fix)} {purpose}.", fix


def _unpacking(paths: Mapping[str, str], given: Mapping[str, Any]) -> dict[str, str]:
    """Return the entry of `set_attrs` that applies a dataset's packing, but for the attributes that are `given`."""
    return {name: FROM_ATTRIBUTE + paths[own] for name, own in CF_PACKING.items() if own in paths and name not in given}


def _promotion(path: str, settings: Settings) -> Fix:
    """Return the settings that show an entry of a description, in the group that it speaks for."""
    prefix = f"{settings.group}/" if settings.group else ""
    owner = split_path(split_path(path)[0])[0]
    group = owner.removeprefix(prefix) if owner.startswith(prefix) else ""
    fixes: list[Fix] = []
    for attribute in attribute_paths(path):
        name = variable_name(split_path(attribute)[1])
        if name in settings.dims or join_path(group, name) in settings.promote:
            name = f"odim_{name}"
        fixes.append({"promote": {join_path(group, name): attribute}})
        if units := changed_units(attribute):
            fixes.append({"set_attrs": {name: {"units": units[1]}}})
    return joined(fixes)
