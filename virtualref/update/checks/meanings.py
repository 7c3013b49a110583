"""Comparing the type of a variable, and the attributes that give its values their meaning, between files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from virtualref.errors import Remedy, command, explain
from virtualref.model.cf import CommonType, DecodedType
from virtualref.model.conventions import is_horizontal
from virtualref.model.dimensions import grid_mappings
from virtualref.model.quantity import QUANTITY_ATTRS
from virtualref.model.semantic_attrs import ENUM, UNDETECT, differences, enum_members, format_attr, is_same
from virtualref.model.stored import Attrs
from virtualref.model.units import is_same_unit
from virtualref.table.align import Align
from virtualref.table.attributes import meaning_of, quantity_of
from virtualref.table.schema import Schema
from virtualref.update.checks.label_types import LazyUrl, remedies_for_labels
from virtualref.update.differences import Difference, VariablePair
from virtualref.update.remedies import (
    COMBINE_SEPARATELY,
    leave_out,
    leave_out_coordinate,
    set_attrs_option,
    take_unchecked,
)

_LONGEST_ATTRIBUTE_SHOWN = 200
_WKT_NAME = re.compile(r'\s*[A-Z_]+\s*\[\s*"([^"]+)"')
_WKT_EPSG_CODE = re.compile(r'(?:AUTHORITY|ID)\["EPSG",\s*"?(\d+)"?\]\s*\]\s*$')  # of the whole CRS, and not of a part


class _Meaning(NamedTuple):
    """The attributes that give one variable's values their meaning in one file."""

    attrs: Attrs
    projection: Attrs  # the attributes of the grid mapping that the variable names
    url: LazyUrl

    @property
    def key(self) -> str:
        """A text that is equal for equal meanings, whichever files they are from."""
        return repr((self.attrs, self.projection))


class Meanings:
    """The distinct meanings that each variable has among the files accepted so far."""

    def __init__(self, align: Align) -> None:
        self._align = align
        self._settings = align.settings
        self._known: dict[str, dict[str, _Meaning]] = defaultdict(dict)  # by path, and then by key

    def add(self, schema: Schema, paths: Sequence[str], url: LazyUrl) -> None:
        """Remember the meanings of the labels and of the given variables of an accepted file."""
        for path, meaning in self._meanings_in(schema, paths, url):
            self._known[path].setdefault(meaning.key, meaning)

    def differences(self, schema: Schema, paths: Sequence[str], url: str) -> Iterator[Difference]:
        """Yield one difference for each of a file's labels and variables whose meaning contradicts a known one."""
        for path, meaning in self._meanings_in(schema, paths, lambda: url):
            if meaning.key in self._known[path]:
                continue
            for known in self._known[path].values():
                if name := _first_differing_attribute(meaning, known):
                    yield self._attribute_difference(schema, path, name, meaning, known)
                    break

    def type_difference(self, schema: Schema, pair: VariablePair, known: DecodedType) -> Difference | None:
        """Return how a variable's type, calendar or units are incompatible with a known type, or None if they fit."""
        decoded = schema.variables[pair.name].type
        try:
            CommonType.common([known, decoded])
        except ValueError as error:
            difference = self._other_meaning(schema, pair, "structure-differs", f"holds {decoded}", str(known))
            explanation = f"{explain(error).capitalize()}. {difference.explanation}"
            return replace(difference, explanation=explanation.strip())
        for name in ("calendar", "units"):
            text = getattr(decoded, name)
            known_text = getattr(known, name)
            if not text or not known_text or text == known_text:
                continue
            if name == "units" and is_same_unit(text, known_text):
                continue
            found = f"has {name} {text!r}"
            return replace(
                self._other_meaning(schema, pair, "attribute-differs", found, repr(known_text)), attribute=name
            )
        return None

    def is_map_coordinate(self, schema: Schema, path: str) -> bool:
        """Return whether a variable says where on a map the values lie."""
        variable = schema.variables[path]
        is_coordinate = variable.role != "data" and bool(variable.value_dims)
        return is_coordinate and is_horizontal(path, self._align.template.variables[path].attrs)

    def _meanings_in(self, schema: Schema, paths: Sequence[str], url: LazyUrl) -> Iterator[tuple[str, _Meaning]]:
        """Yield the path and the meaning of each of some variables, and of each dimension's labels, that has one."""
        template = self._align.template
        types = {path: (schema.variables[path].type, template.variables[path].attrs) for path in paths}
        for dim, label_type in zip(self._settings.dims, schema.label_types, strict=True):
            if label_type:
                types[dim] = (label_type, template.labels[dim])

        attrs_by_path = {path: meaning_of(decoded, shown) for path, (decoded, shown) in types.items()}
        for path, attrs in attrs_by_path.items():
            decoded, shown = types[path]
            attrs |= quantity_of(decoded, shown)
            if members := enum_members(decoded.stored):
                attrs[ENUM] = members
            mappings = [mapping for mapping in grid_mappings(path, attrs) if mapping in attrs_by_path]
            projection = attrs_by_path[mappings[0]] if mappings else {}
            if attrs:
                yield path, _Meaning(attrs, projection, url)

    def _attribute_difference(
        self, schema: Schema, path: str, name: str, meaning: _Meaning, known: _Meaning
    ) -> Difference:
        """Describe a variable whose attribute `name` differs from that in an accepted file."""
        pair = VariablePair(path, meaning.url(), known.url())
        value, known_value = _format_both(meaning.attrs.get(name), known.attrs.get(name))
        difference = self._other_meaning(schema, pair, "attribute-differs", f"has {name} {value}", known_value)
        remedies = difference.remedies
        if name in QUANTITY_ATTRS:
            remedies = [self._remove_attribute(schema, path, name), *remedies]
        elif name == UNDETECT:
            removal = set_attrs_option(schema, path, {name: None})
            reconfigure = Remedy(
                "Give ", command("configure"), " ", removal, " with the rest of those settings, to take either."
            )
            remedies = [reconfigure, *remedies]
        return replace(difference, attribute=name, remedies=remedies)

    def _remove_attribute(self, schema: Schema, path: str, name: str) -> Remedy:
        """Return the remedy of showing no such attribute. Setting one file's value would hide any later change."""
        if path not in schema.variables:  # it is a combine dimension
            path = schema.label_variables[self._settings.dims.index(path)] or path
        removal = set_attrs_option(schema, path, {name: None})
        return Remedy("If they mean the same, pass ", removal, f" to show no {name}.")

    def _other_meaning(self, schema: Schema, pair: VariablePair, code: str, found: str, expected: str) -> Difference:
        """Describe a variable that means something else than in another file, with the remedies that suit its role."""
        path = pair.name
        if path not in schema.variables:  # it is a combine dimension
            remedies = remedies_for_labels(self._settings, [path])
            return pair.difference(code, found=found, expected=expected, remedies=remedies)

        role = schema.variables[path].role
        if role == "mapping":
            explanation = "The files are in different projections, or lie differently in one."
            return pair.other_grid(found=found, expected=expected, explanation=explanation)

        remedies = [COMBINE_SEPARATELY]
        is_static = not self._align.along(schema)[path]
        if is_static and self._align.may_go_unchecked(schema, path):
            remedies.append(take_unchecked(path, "if they mean the same"))
        if self.is_map_coordinate(schema, path):
            return replace(pair.other_grid(found=found, expected=expected), remedies=remedies)
        remedies.append(leave_out(path) if role == "data" else leave_out_coordinate(path))
        return pair.difference(code, found=found, expected=expected, remedies=remedies)


def _first_differing_attribute(meaning: _Meaning, known: _Meaning) -> str:
    """Return the name of the first attribute in which two meanings contradict each other, or "" if there is none."""
    for name in differences(meaning.attrs, known.attrs):
        return name
    # A grid mapping may have another name in each file, as long as it describes the same projection.
    is_renamed = not is_same(meaning.attrs.get("grid_mapping"), known.attrs.get("grid_mapping"))
    if is_renamed and any(differences(meaning.projection, known.projection)):
        return "grid_mapping"
    return ""


def _format_both(value: object, other: object) -> tuple[str, str]:
    """Format two values of an attribute for a message. Two CRSs in WKT are shown by name, if their names differ."""
    title = _crs_title(value)
    other_title = _crs_title(other)
    if title and other_title and title != other_title:
        return title, other_title
    return format_attr(value, _LONGEST_ATTRIBUTE_SHOWN), format_attr(other, _LONGEST_ATTRIBUTE_SHOWN)


def _crs_title(value: object) -> str:
    """Return the name and any EPSG code of a CRS in WKT, or "" for any other value."""
    if not isinstance(value, str):
        return ""
    name = _WKT_NAME.match(value)
    if name is None:
        return ""
    code = _WKT_EPSG_CODE.search(value)
    return f"{name[1]!r} (EPSG:{code[1]})" if code else repr(name[1])
