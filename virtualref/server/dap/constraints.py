"""Constraint expressions, such as ``t2m[0:2:10][3],lat``."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from virtualref.server.dap.dataset import DapVariable, Dataset, Hyperslab
from virtualref.server.dap.names import escaped
from virtualref.server.failures import malformed

_NUMBER = r"\s*([0-9]{1,18})\s*"
_SLAB = re.compile(rf"\[{_NUMBER}(?::{_NUMBER})?(?::{_NUMBER})?\]")
_ITEM = re.compile(r"([^\[\]]+)((?:\[[^\[\]]*\])*)")


class Projection(NamedTuple):
    variable: DapVariable
    box: Hyperslab


def parse_constraint(dataset: Dataset, query: str) -> list[Projection]:
    """In the dataset's order. An empty one asks for everything."""
    text = unquote(query)
    if "&" in text or "(" in text:
        raise malformed("This server takes variables and their ranges, but no selections or functions.")
    boxes: dict[str, Hyperslab] = {}
    for item in text.split(",") if text else dataset.variables:
        if (match := _ITEM.fullmatch(item.strip())) is None:
            raise malformed("A constraint is a list such as t2m[0:2:10][3],lat.")
        if (variable := dataset.variables.get(escaped(unquote(match[1])))) is None:
            raise malformed(f"There is no variable {escaped(unquote(match[1]))}. The .dds lists them.")
        if boxes.setdefault(variable.name, box := _box(variable, match[2])) != box:
            raise malformed(f"One request can have only one range of {variable.name}.")
    return [Projection(variable, boxes[name]) for name, variable in dataset.variables.items() if name in boxes]


def _box(variable: DapVariable, text: str) -> Hyperslab:
    """A range is [index], [start:stop] or [start:stride:stop], and includes its stop. Last axes may be left out."""
    slabs = re.findall(r"\[[^]]*]", text)
    box = list(map(range, variable.shape))
    if len(slabs) > len(box):
        raise malformed(f"{variable.name} has {len(box)} dimensions, not {len(slabs)}.")
    for axis, slab in enumerate(slabs):
        numbers = [int(part) for part in match.groups() if part] if (match := _SLAB.fullmatch(slab)) else []
        stride = numbers[1] if len(numbers) == 3 else 1
        if not (numbers and stride and numbers[0] <= numbers[-1] < variable.shape[axis]):
            raise malformed(
                f"A range of {variable.name} along {variable.dims[axis]} is [start:stride:stop], with a stride of at "
                f"least 1 and 0 <= start <= stop <= {variable.shape[axis] - 1}."
            )
        box[axis] = range(numbers[0], numbers[-1] + 1, min(stride, variable.shape[axis]))
    return tuple(box)
