"""Comparing what the datasets of ODIM_H5 radar files do not say of themselves.

A dataset's *description* is the attributes of the `what` and `where` groups around it, which give its quantity, its
packing and its geometry. It is recorded under "odim". A unit that depends on the version of ODIM_H5 is recorded under
"odim_unit".
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from virtualref.errors import Remedy, command, options
from virtualref.formats.odim.attributes import CF_PACKING, changed_units, is_change_of_version
from virtualref.formats.odim.description import PACKING, attribute_paths, differing_names, variable_name
from virtualref.formats.preparation import FROM_ATTRIBUTE, entries_for
from virtualref.formats.prepared import PreparedArray
from virtualref.model.semantic_attrs import format_attr
from virtualref.model.stored import join_path, split_path
from virtualref.model.values import attrs_from_json, attrs_to_json
from virtualref.table.keywords import merge_keywords
from virtualref.table.settings import Settings
from virtualref.update.differences import Difference, VariablePair
from virtualref.update.remedies import COMBINE_SEPARATELY, LosslessRemedy, leave_out

_SCALING = ("scale_factor", "add_offset")
_MOST_SHOWN = 3


def originals_of(array: PreparedArray) -> dict[str, Any]:
    """Return the unit and the description of an ODIM_H5 dataset as JSON values. Other arrays have neither."""
    originals: dict[str, Any] = {}
    if array.odim_unit:
        originals["odim_unit"] = array.odim_unit
    if array.odim_description:
        originals["odim"] = attrs_to_json(array.odim_description)
    return originals


def differences(
    pair: VariablePair, originals: Mapping[str, Any], known: Mapping[str, Any], settings: Settings
) -> Iterator[Difference]:
    """Yield how a dataset's unit and description differ from those among the `known` originals of another file."""
    unit = originals.get("odim_unit", "")
    known_unit = known.get("odim_unit", "")
    if is_change_of_version(unit, known_unit):
        yield _unit_difference(pair, unit, known_unit)

    if "odim" not in originals or "odim" not in known:
        return
    values = _description_values(originals)
    known_values = _description_values(known)
    if names := differing_names(values, known_values):
        paths = {name: path for name, path in _description_paths(originals).items() if name in known_values}
        explanation, remedies = _advise(pair.name, names, paths, settings)
        if not any(isinstance(remedy, LosslessRemedy) for remedy in remedies):
            remedies.append(leave_out(pair.name))
        yield pair.difference(
            "attribute-differs",
            found=f"has {_format_values(names, values)}",
            expected=_format_values(names, known_values),
            attribute=names[0],
            explanation=explanation,
            remedies=remedies,
        )


def new_variable_differences(
    pair: VariablePair, originals: Mapping[str, Any], settings: Settings
) -> Iterator[Difference]:
    """Yield a difference if `set_attrs` unpacks other datasets, and would leave this new one as raw counts."""
    path = pair.name
    given = _given_attributes(path, settings)
    unpacks_others = any(attrs.get(name) is not None for attrs in settings.set_attrs.values() for name in _SCALING)
    packing = {name: value for name, value in _description_values(originals).items() if name in CF_PACKING.values()}
    if not (unpacks_others and given.keys().isdisjoint(_SCALING) and differing_names(packing, {})):
        return
    unpacking = _unpacking_attributes(_description_paths(originals), given)
    yield pair.difference(
        "attribute-differs",
        found="has raw counts",
        expected="is absent",
        remedies=[
            LosslessRemedy("Pass ", options(set_attrs={path: unpacking}), " to unpack it too."),
            Remedy("Pass ", options(set_attrs={path: {"scale_factor": None}}), " to keep its counts."),
        ],
    )


def _unit_difference(pair: VariablePair, unit: str, known_unit: str) -> Difference:
    """Describe a variable whose unit differs because the two files follow different versions of ODIM_H5."""
    if "dBm" in (unit, known_unit):  # no factor converts a logarithmic unit
        remedies = [COMBINE_SEPARATELY, Remedy("Do not promote this attribute.", loses=True)]
    else:
        conversion = options(set_attrs={pair.name: {"units": known_unit}})
        remedies = [LosslessRemedy("To convert the values, pass ", conversion, ", and no fixed scale_factor.")]
    return pair.difference(
        "attribute-differs",
        found=f"is in {unit}",
        expected=f"in {known_unit}",
        attribute="units",
        explanation="ODIM_H5 changed that unit in version 2.4.",
        remedies=remedies,
    )


def _description_values(originals: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value of each attribute in a recorded description, by its name."""
    description = attrs_from_json(originals.get("odim", {}))
    return {split_path(path)[1]: value for path, value in description.items()}


def _description_paths(originals: Mapping[str, Any]) -> dict[str, str]:
    """Return the path in the file of each attribute in a recorded description, by its name."""
    return {split_path(path)[1]: path for path in originals.get("odim", {})}


def _format_values(names: Sequence[str], values: Mapping[str, Any]) -> str:
    """List the first few of the given attributes of a description, with their values."""
    texts = []
    for name in names[:_MOST_SHOWN]:
        unit = " m" if name == "rstart" else ""
        texts.append(f"{name} {format_attr(values.get(name))}{unit}")
    if len(names) > _MOST_SHOWN:
        texts.append("...")
    return ", ".join(texts)


def _given_attributes(path: str, settings: Settings) -> dict[str, Any]:
    """Return the attributes that `set_attrs` gives a variable."""
    group = settings.group or ""
    entries = entries_for(join_path(group, path), group, settings.set_attrs)
    return {name: value for entry in entries for name, value in entry.items()}


def _advise(path: str, names: Sequence[str], paths: Mapping[str, str], settings: Settings) -> tuple[str, list[Remedy]]:
    """Return the explanation, which may be empty, and the remedies for two descriptions that differ.

    Parameters
    ----------
    path
        The variable that is described.
    names
        The attributes that differ.
    paths
        The path of each attribute that both files have, by its name.
    """
    given = _given_attributes(path, settings)
    if any(name not in paths for name in names):
        remedies = [Remedy("Correct the file that does not."), COMBINE_SEPARATELY]
        return "Only one of these files states its packing.", remedies
    if "quantity" in names and given.get("units") is not None:
        return "These files hold different quantities.", [COMBINE_SEPARATELY]

    promotion = merge_keywords(*(_promotion_settings(paths[name], settings) for name in names if name not in PACKING))
    packing = [name for name in names if name in PACKING]
    if not packing:
        promote = LosslessRemedy("Pass ", options(**promotion), " to show each file's own beside its data.")
        return "These are different fields.", [COMBINE_SEPARATELY, promote]

    attrs = _unpacking_attributes(paths, given)
    # Unpacking masks `undetect` by itself, unless the settings give a missing value.
    masks_undetect = "missing_value" not in given and not attrs.keys().isdisjoint(_SCALING)
    if "undetect" in packing and not masks_undetect:
        attrs["missing_value"] = FROM_ATTRIBUTE + paths["undetect"]
    for cf_name, odim_name in CF_PACKING.items():
        if odim_name in packing:
            attrs[cf_name] = FROM_ATTRIBUTE + paths[odim_name]
    unpacking = options(**merge_keywords({"set_attrs": {path: attrs}}, promotion))
    purpose = "to unpack each file by its own attributes"
    if promotion:
        purpose += ", and to show the others"

    already_set = [name for name in attrs if name in given]
    if not already_set:
        return "", [LosslessRemedy("Pass ", unpacking, f" {purpose}.")]
    # An append only adds to the settings, so it cannot change these.
    reconfigure = Remedy("Give ", command("configure"), " ", unpacking, f" with the rest of those settings, {purpose}.")
    return f"set_attrs does not read {' and '.join(already_set)} from each file.", [reconfigure]


def _unpacking_attributes(paths: Mapping[str, str], given: Mapping[str, Any]) -> dict[str, str]:
    """Return the entry of `set_attrs` that applies a dataset's packing, without the attributes that are `given`."""
    return {
        cf_name: FROM_ATTRIBUTE + paths[odim_name]
        for cf_name, odim_name in CF_PACKING.items()
        if odim_name in paths and cf_name not in given
    }


def _promotion_settings(path: str, settings: Settings) -> dict[str, Any]:
    """Return the settings that make an attribute of a description a variable, in the group that it describes."""
    prefix = f"{settings.group}/" if settings.group else ""
    described = split_path(split_path(path)[0])[0]
    group = described.removeprefix(prefix) if described.startswith(prefix) else ""
    parts: list[Mapping[str, Any]] = []
    for attribute in attribute_paths(path):
        name = variable_name(split_path(attribute)[1])
        if name in settings.dims or join_path(group, name) in settings.promote:
            name = f"odim_{name}"
        parts.append({"promote": {join_path(group, name): attribute}})
        if units := changed_units(attribute):
            parts.append({"set_attrs": {name: {"units": units[1]}}})
    return merge_keywords(*parts)
