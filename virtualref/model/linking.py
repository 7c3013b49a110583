"""The attributes that name variables or dimensions, and how they change when those are renamed or removed.

The list of attributes comes from appendix A of the CF conventions, and from UGRID.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from typing import Any

# Returns the new name of a variable or a dimension, or "" if it has been removed.
Replace = Callable[[str], str]


class Syntax(Enum):
    """How an attribute lists names. This decides what is left of the attribute when one of the names is removed."""

    VARIABLES = auto()  # "a b", where each name is valid by itself
    VARIABLE_SET = auto()  # "a b" or "a: b: c", which is valid only as a whole
    MEASURES = auto()  # "key: a key: b", where each pair is valid by itself
    TERMS = auto()  # "key: a key: b", which is valid only as a whole: CF takes a term that is left out for zero
    GRID_MAPPINGS = auto()  # "crs" or "crs: x y other: lat lon"
    DIMENSIONS = auto()  # "x y", which is valid only as a whole
    TIE_POINTS = auto()  # "dimension: variable dimension dimension"
    CELL_METHODS = auto()  # "x: y: mean where variable over variable (comment)"


_MESH_PARTS = ("node", "edge", "face", "volume")
_CONNECTED = ("edge_node", "edge_face", "face_node", "face_edge", "face_face", "boundary_node")
_CONNECTED_VOLUMES = ("volume_node", "volume_edge", "volume_face", "volume_volume")
LINKING_ATTRS = {
    "aggregated_data": Syntax.TERMS,
    "aggregated_dimensions": Syntax.DIMENSIONS,
    "ancillary_variables": Syntax.VARIABLES,
    "bounds": Syntax.VARIABLES,
    "bounds_tie_points": Syntax.VARIABLES,
    "cell_measures": Syntax.MEASURES,
    "cell_methods": Syntax.CELL_METHODS,
    "climatology": Syntax.VARIABLES,
    "compress": Syntax.DIMENSIONS,
    "coordinate_interpolation": Syntax.VARIABLE_SET,
    "coordinates": Syntax.VARIABLES,
    "dimensions": Syntax.DIMENSIONS,
    "formula_terms": Syntax.TERMS,
    "geometry": Syntax.VARIABLES,
    "grid_mapping": Syntax.GRID_MAPPINGS,
    "instance_dimension": Syntax.DIMENSIONS,
    "interior_ring": Syntax.VARIABLES,
    "interpolation_parameters": Syntax.TERMS,
    "location_index_set": Syntax.VARIABLES,
    "mesh": Syntax.VARIABLES,
    "node_count": Syntax.VARIABLES,
    "nodes": Syntax.VARIABLES,
    "part_node_count": Syntax.VARIABLES,
    "quantization": Syntax.VARIABLES,
    "sample_dimension": Syntax.DIMENSIONS,
    "tie_point_mapping": Syntax.TIE_POINTS,
    "volume_shape_type": Syntax.VARIABLES,
    **{f"{part}_coordinates": Syntax.VARIABLE_SET for part in _MESH_PARTS},
    **{f"{part}_dimension": Syntax.DIMENSIONS for part in _MESH_PARTS},
    **{f"{parts}_connectivity": Syntax.VARIABLES for parts in (*_CONNECTED, *_CONNECTED_VOLUMES)},
}
_WORD = re.compile(r"[^\s:]+:?")  # a key keeps its colon, which need not have a space after it
_IN_CELL_METHODS = re.compile(r"\(.*?\)|(?P<axis>[^\s:]+)(?=:)|(?P<clause>\b(?:where|over)\s+)(?P<type>[^\s:()]+)")
_REMOVED = ("", ":")  # what is left of a name, and of a key, that has been removed
_CLIMATOLOGICAL = ("days", "years")  # after "over", these name no variable


def unchanged(name: str) -> str:
    """Return a name as it is. Pass this as the `Replace` function if no name of that kind changes."""
    return name


def with_names_replaced(attrs: Mapping[str, Any], *, variable: Replace, dimension: Replace) -> dict[str, Any]:
    """Return a copy of the given attributes in which the names of variables and dimensions are replaced.

    `variable` and `dimension` return the new name, or "" for something that has been removed. Whatever depends on
    something that has been removed is left out. An attribute in which no name changes keeps its exact text.

    >>> attrs = {"cell_measures": "area: a volume: v", "compress": "y x"}
    >>> with_names_replaced(attrs, variable={"a": "", "v": "size"}.__getitem__, dimension=str.upper)
    {'cell_measures': 'volume: size', 'compress': 'Y X'}
    """
    result = dict(attrs)
    for name, text in attrs.items():
        syntax = LINKING_ATTRS.get(name)
        if syntax is None or not isinstance(text, str):
            continue
        if syntax is Syntax.CELL_METHODS:
            result[name] = _replace_in_cell_methods(text, variable, dimension)
            continue
        old_words = text.split() if syntax in (Syntax.VARIABLES, Syntax.DIMENSIONS) else _WORD.findall(text)
        replaced_words = list(_replace_in_words(syntax, old_words, variable, dimension))
        new_words = _drop_removed_names(syntax, replaced_words)
        if new_words == old_words:
            continue
        if new_words:
            result[name] = " ".join(new_words)
        else:
            del result[name]
    return result


def _replace_in_words(syntax: Syntax, words: list[str], variable: Replace, dimension: Replace) -> Iterator[str]:
    """Yield each word of an attribute with its new name. A removed name leaves "", or ":" if it was a key."""
    follows_key = False
    for word in words:
        name = word.removesuffix(":")
        is_key = name != word
        if is_key and syntax in (Syntax.MEASURES, Syntax.TERMS):
            replace: Replace = unchanged
        elif syntax is Syntax.DIMENSIONS or (syntax is Syntax.TIE_POINTS and not follows_key):
            replace = dimension
        else:
            replace = variable
        yield replace(name) + word[len(name) :]
        follows_key = is_key


def _drop_removed_names(syntax: Syntax, words: list[str]) -> list[str]:
    """Return the words of an attribute that are still valid, without the removed names and what depends on them."""
    if set(words).isdisjoint(_REMOVED):
        return words
    if syntax not in (Syntax.VARIABLES, Syntax.MEASURES, Syntax.GRID_MAPPINGS):
        return []
    entries: list[list[str]] = []  # each entry is a name by itself, or a key with the names after it
    for word in words:
        if entries and entries[-1][0].endswith(":") and not word.endswith(":"):
            entries[-1].append(word)
        else:
            entries.append([word])
    remaining = []
    for first, *names in entries:
        has_lost_all_names = bool(names) and not any(names)
        if first not in _REMOVED and not has_lost_all_names:
            remaining += [first, *filter(None, names)]
    return remaining


def _replace_in_cell_methods(text: str, variable: Replace, dimension: Replace) -> str:
    """Return the text of `cell_methods` with its names replaced.

    A removed name stays, because the text says how the values were made, and that is still true. `dimension` is called
    for each axis, although an axis may also be a scalar coordinate or a standard name.

    >>> _replace_in_cell_methods("t: mean (comment: t: all) x: sum where kind", str.upper, str.upper)
    'T: mean (comment: t: all) X: sum where KIND'
    """

    def replace_name(match: re.Match[str]) -> str:
        """Return the new text for an axis, a "where" or "over" clause, or a comment."""
        if match["axis"]:
            return dimension(match["axis"]) or match["axis"]
        if match["type"] and match["type"] not in _CLIMATOLOGICAL:
            return match["clause"] + (variable(match["type"]) or match["type"])
        return match[0]

    return _IN_CELL_METHODS.sub(replace_name, text)
