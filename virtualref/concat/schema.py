"""The structure of a file. An archive keeps each distinct one once, so its work grows with forms, not files."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from virtualref.concat import format1
from virtualref.model.cf import DecodedType
from virtualref.model.layout import Layout
from virtualref.model.source import Scope
from virtualref.model.stored import Role
from virtualref.model.values import dumps

# Where a variable's chunk table is kept: with those that are loaded on demand, or, for values that opening
# needs, with the file's own or with those that files have in common.
Home = Literal["tables", "values", "common"]


class Variable(NamedTuple):
    """A stored array without what may differ in every file: its encoding, attributes and chunk table."""

    dataset: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    layout: Layout
    role: Role
    bounds_of: str
    extent: tuple[int, ...] | None
    padding: bytes
    type: DecodedType
    characters: bool  # whether its last axis holds the characters of strings
    home: Home
    coordinates: tuple[str, ...]  # for each axis, the path of its dimension's coordinate, or ""

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each dimension, that of the characters aside."""
        return dict(zip(self.value_dims, self.shape, strict=False))

    @property
    def value_dims(self) -> tuple[str, ...]:
        return self.dims[:-1] if self.characters else self.dims

    def coordinate(self, dim: str) -> str:
        return self.coordinates[self.dims.index(dim)] if dim in self.dims else ""

    def to_json(self) -> dict[str, Any]:
        padding = base64.b64encode(self.padding).decode()
        return {
            **{name: value for name, value in self._asdict().items() if name != "type"},
            "layout": self.layout.storage_to_json(),
            "padding": padding,
            "kind": self.type.to_json(),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Variable":
        parsed: dict[str, Any] = {
            "dims": tuple(document["dims"]),
            "shape": tuple(document["shape"]),
            "coordinates": tuple(document["coordinates"]),
            "layout": Layout.storage_from_json(document["layout"]),
            "extent": document["extent"] and tuple(document["extent"]),
            "padding": base64.b64decode(document["padding"]),
            "type": DecodedType.from_json(document["kind"]),
        }
        return cls(**{name: {**document, **parsed}[name] for name in cls._fields})


@dataclass(frozen=True, eq=False)
class Schema:
    format: str
    scope: Scope
    variables: Mapping[str, Variable]
    groups: tuple[str, ...]
    skipped: Mapping[str, str]
    directions: Mapping[str, int]  # by path: 1 for a coordinate that ascends, -1 if it descends. Dropped ones too
    # For each combine dimension:
    label_types: tuple[DecodedType | None, ...]  # None where the label is "index"
    label_variables: tuple[str, ...]  # the path of the variable that gave the labels, if any
    lacks: tuple[bool, ...]  # whether the file lacks that dimension
    group: str  # that its paths are relative to
    version: int = 2  # of the catalog format in which it was first stored

    @cached_property
    def positions(self) -> dict[str, tuple[int, int]]:
        """Each variable's place among all variables, and among those of its home."""
        counts = dict.fromkeys(("tables", "values", "common"), 0)
        positions = {}
        for number, (path, variable) in enumerate(self.variables.items()):
            positions[path] = (number, counts[variable.home])
            counts[variable.home] += 1
        return positions

    def to_bytes(self) -> bytes:
        document = {name: getattr(self, name) for name in self.__dataclass_fields__}
        document["variables"] = {path: variable.to_json() for path, variable in self.variables.items()}
        document["label_kinds"] = [decoded and decoded.to_json() for decoded in document.pop("label_types")]
        return dumps(document).encode()


@lru_cache(maxsize=1024)
def parse_schema(data: bytes) -> Schema:
    document = json.loads(data)
    document = document if "version" in document else format1.upgrade_form(document)
    return Schema(
        format=document["format"],
        scope=Scope(document["scope"][0], tuple(document["scope"][1])),
        variables={path: Variable.from_json(variable) for path, variable in document["variables"].items()},
        groups=tuple(document["groups"]),
        skipped=document["skipped"],
        directions=document["directions"],
        label_types=tuple(decoded and DecodedType.from_json(decoded) for decoded in document["label_kinds"]),
        label_variables=tuple(document["label_variables"]),
        lacks=tuple(document["lacks"]),
        group=document["group"],
        version=document["version"],
    )
