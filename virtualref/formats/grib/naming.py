"""Which name a field gets beside the fields that a catalog or a file has already.

A field's own name is not enough. ecCodes' tables rename parameters, and give some the same name. So a catalog stores a
key for each kind of field, and a later field gets a name in use only if its key shows that it is the same thing.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

_PREFIX = "grib"


class Key(NamedTuple):
    codes: str  # all that counts in the field's header, from its edition, its centre and its parameter on
    tables: str  # a digest of the versions of ecCodes and of the tables, which between them give codes a name
    name: str  # the field's own
    meaning: str  # a digest of that name, of ecCodes' description, and of what counts but is in neither

    def __str__(self) -> str:
        return " ".join([_PREFIX, *self])

    @classmethod
    def parse(cls, text: str) -> "Key | None":
        """Return None for the key of another format, and for one of catalog format 2, which is only the codes."""
        prefix, *parts = text.split(" ")
        return cls(*parts) if prefix == _PREFIX and len(parts) == len(cls._fields) else None


def parameter_of(codes: str) -> str:
    """Return the part of a key's codes that has the edition, the centre and the parameter."""
    return "/".join(codes.split("/")[:3])


class Names:
    """The names that are in use, by the keys of their fields."""

    def __init__(self, stored: Mapping[str, str]) -> None:
        self._by_key: dict[Key, str] = {}
        self._by_meaning: dict[tuple[str, str], str] = {}
        self._by_codes: dict[str, set[str]] = defaultdict(set)
        self._tables: set[tuple[str, str]] = set()  # each pair of codes and tables that has been named
        self._bare_codes: dict[str, str] = {}
        self.taken: set[str] = set()  # the names whose meaning is known
        for text, name in stored.items():
            if key := Key.parse(text):
                self.add(key, name)
            else:
                self._bare_codes[text] = name
        self.from_format_2 = frozenset(self._bare_codes.values())

    def add(self, key: Key, name: str) -> None:
        self._by_key.setdefault(key, name)
        self._by_meaning.setdefault((key.name, key.meaning), name)
        self._by_codes[key.codes].add(name)
        self._tables.add((key.codes, key.tables))
        self.taken.add(name)

    def name_of(self, key: Key) -> str:
        if key in self._by_key:
            return self._by_key[key]
        # Other tables may have renamed these codes. If the same tables give them a second name, they tell two apart.
        names = self._by_codes.get(key.codes, ())
        if len(names) == 1 and (key.codes, key.tables) not in self._tables:
            return next(iter(names))
        if name := self._by_meaning.get((key.name, key.meaning)):  # as after a change of edition
            return name
        for name in (self._bare_codes.get(key.codes), key.name):
            if name and name not in self.taken:
                return name
        return f"{key.name}_{key.meaning[:6]}"

    def assign(self, key: Key) -> str:
        """Return the name for a key, which is in use from then on."""
        if key not in self._by_key:
            self.add(key, self.name_of(key))
        return self._by_key[key]
