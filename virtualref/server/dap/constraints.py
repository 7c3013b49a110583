"""Parsing DAP2's constraint expressions, such as ``t2m[0:2:10][3],lat``."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from virtualref.server.dap.dataset import DapDataset, DapVariable, Hyperslab
from virtualref.server.dap.names import escape_name
from virtualref.server.failures import bad_request

_NUMBER = r"\s*([0-9]{1,18})\s*"
_SLAB = re.compile(rf"\[{_NUMBER}(?::{_NUMBER})?(?::{_NUMBER})?\]")
_ITEM = re.compile(r"([^\[\]]+)((?:\[[^\[\]]*\])*)")


class Projection(NamedTuple):
    """A variable that a request asks for, with the indices along each of its axes."""

    variable: DapVariable
    box: Hyperslab


def parse_constraint(dataset: DapDataset, query: str) -> list[Projection]:
    """Return what a URL's query asks for, in the dataset's order. An empty query asks for everything."""
    text = unquote(query)
    if "&" in text or "(" in text:
        raise bad_request("This server takes variables and their ranges, but no selections or functions.")
    items = text.split(",") if text else list(dataset.variables)
    boxes: dict[str, Hyperslab] = {}
    for item in items:
        match = _ITEM.fullmatch(item.strip())
        if match is None:
            raise bad_request("A constraint is a list such as t2m[0:2:10][3],lat.")
        name = escape_name(unquote(match[1]))
        if name not in dataset.variables:
            raise bad_request(f"There is no variable {name}. The .dds lists them.")
        box = _parse_hyperslab(dataset.variables[name], match[2])
        if boxes.setdefault(name, box) != box:
            raise bad_request(f"One request can have only one range of {name}.")
    return [Projection(variable, boxes[name]) for name, variable in dataset.variables.items() if name in boxes]


def _parse_hyperslab(variable: DapVariable, text: str) -> Hyperslab:
    """Parse the ranges in brackets after a variable's name. Axes that are left out at the end are taken whole."""
    ranges = re.findall(r"\[[^]]*]", text)
    box = list(map(range, variable.shape))
    if len(ranges) > len(box):
        raise bad_request(f"{variable.name} has {len(box)} dimensions, not {len(ranges)}.")
    for axis, range_text in enumerate(ranges):
        box[axis] = _parse_range(variable, axis, range_text)
    return tuple(box)


def _parse_range(variable: DapVariable, axis: int, text: str) -> range:
    """Parse [index], [start:stop] or [start:stride:stop] along one axis. In DAP2, a range includes its stop."""
    length = variable.shape[axis]
    match = _SLAB.fullmatch(text)
    if match:
        numbers = [int(part) for part in match.groups() if part]
        start = numbers[0]
        stop = numbers[-1]
        stride = numbers[1] if len(numbers) == 3 else 1
        if stride >= 1 and start <= stop < length:
            return range(start, stop + 1, min(stride, length))
    raise bad_request(
        f"A range of {variable.name} along {variable.dims[axis]} is [start:stride:stop], with a stride of at "
        f"least 1 and 0 <= start <= stop <= {length - 1}."
    )
