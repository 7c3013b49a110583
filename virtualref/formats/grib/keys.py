"""What a catalog stores with a GRIB variable, so that later fields of the same kind find it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

ANY_LOCAL_BYTES = "*"
NO_LOCAL_BYTES = "-"
DROPPED = "dropped"  # for the maker, in a key that only leads its fields to a name in `drop_variables`
ALONG_THE_GRID = "/along"  # ends the codes of any field whose grid has components along its own axes
_KEY = "grib"
_SPLIT = "grib-split"
_REPEAT = "repeat_"


class FieldKey(NamedTuple):
    """One kind of field from one maker."""

    codes: str  # all that counts in the field's header, from its edition, its centre and its parameter on
    tables: str  # a digest of the versions of ecCodes and of the tables, which between them give codes a name
    name: str  # the field's own
    meaning: str  # a digest of that name, of ecCodes' description, and of what counts but is in neither
    local: str  # a digest of the local bytes that ecCodes has no keys for
    maker: str  # see `makers.py`
    home: str = ""  # the variable of its kind, as "t2m" or "repeat_1/t2m", unless a split leads on from there

    def __str__(self) -> str:
        return " ".join([_KEY, *self])

    @property
    def kind(self) -> tuple[str, ...]:
        return self.codes, self.tables, self.name, self.meaning, self.local

    def at(self, home: str) -> "FieldKey":
        return FieldKey(*self[:-1], home)


class Split(NamedTuple):
    """The rule that the fields of one maker are not a variable's, but have a variable of their own."""

    home: str  # of the keys that it applies to
    order: int  # among the splits of that home
    source: str  # the variable that the fields leave, which is their home or the target of an earlier split
    trait: str
    value: str
    target: str

    def __str__(self) -> str:
        return " ".join([_SPLIT, *map(str, self)])


@lru_cache(maxsize=1 << 14)
def parse_key(text: str) -> FieldKey | Split | None:
    """Return None for the key of another format, and for one of catalog format 2, which is only the codes."""
    prefix, *parts = text.split(" ")
    if prefix == _KEY and len(parts) == len(FieldKey._fields):
        return FieldKey(*parts)
    if prefix == _SPLIT and len(parts) == len(Split._fields):
        return Split(parts[0], int(parts[1]), *parts[2:])
    return None


def usual_names(texts: Iterable[str]) -> set[str]:
    """Return the names that a variable's fields would have if no other fields had come first, given its keys."""
    names = set()
    for key in map(parse_key, texts):
        if isinstance(key, FieldKey) and key.maker != DROPPED:
            names |= {key.name, repeat_and_name(key.home)[1]}
        elif isinstance(key, Split):
            names.add(repeat_and_name(key.source)[1])
    return names


def stem_of(codes: str) -> str:
    """Return the codes of the edition, centre, parameter, level and statistic, which catalog format 2 has too."""
    return "/".join(codes.split("/")[:6])


def repeat_group(repeat: int) -> str:
    return f"{_REPEAT}{repeat}"


def variable_at(repeat: int, name: str) -> str:
    return f"{repeat_group(repeat)}/{name}" if repeat else name


@lru_cache(maxsize=1 << 14)
def repeat_and_name(path: str) -> tuple[int, str]:
    """
    >>> repeat_and_name("regular_ll_4x5/repeat_2/tp"), repeat_and_name("tp")
    ((2, 'tp'), (0, 'tp'))
    """
    *groups, name = path.split("/")
    repeat = re.fullmatch(f"{_REPEAT}([0-9]+)", groups[-1]) if groups else None
    return int(repeat[1]) if repeat else 0, name
