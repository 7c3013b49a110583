"""Which variable a field gets beside the fields that a catalog or a file has already.

A field's own name is not enough. ecCodes' tables rename parameters, and give some the same name. So a catalog stores a
key for each kind of field, and a later field gets a name in use only if its key shows that it is the same thing.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from virtualref.formats.grib.keys import (
    ALONG_THE_GRID,
    ANY_LOCAL_BYTES,
    DROPPED,
    FieldKey,
    Split,
    parse_key,
    repeat_and_name,
    stem_of,
)
from virtualref.formats.grib.makers import CENTRE, traits_of, word_for
from virtualref.formats.grib.products import digest


class NamesInUse:
    """The variables that are in use, by the keys of their fields."""

    def __init__(self, stored: Mapping[str, str]) -> None:
        self._by_kind: dict[tuple[str, ...], str] = {}
        self._by_meaning: dict[tuple[str, str], str] = {}
        self._by_codes: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._tables: set[tuple[str, str, str]] = set()  # with each codes and local bytes that they have named
        self._bare_codes: dict[str, str] = {}
        self.makers: dict[str, set[str]] = defaultdict(set)  # by home
        self.splits: dict[str, list[Split]] = defaultdict(list)  # by home, in order
        self.dropped: set[str] = set()  # the homes that the settings leave out, with all their makers
        self.taken: set[str] = set()  # the names whose meaning is known
        for text, name in stored.items():
            if key := parse_key(text):
                self.add(key)
            else:
                self._bare_codes[text] = name
        self.from_format_2 = frozenset(self._bare_codes.values())

    def add(self, key: FieldKey | Split) -> None:
        if isinstance(key, Split):
            self.splits[key.home] = sorted({*self.splits[key.home], key})
            self.taken.add(repeat_and_name(key.target)[1])
            return
        self._by_kind.setdefault(key.kind, key.home)
        self._by_meaning.setdefault((key.meaning, key.local), key.home)
        self._by_codes[key.codes, key.local].add(key.home)
        self._tables.add((key.codes, key.local, key.tables))
        if key.maker == DROPPED:
            self.dropped.add(key.home)
        else:
            self.makers[key.home].add(key.maker)
        self.taken.add(repeat_and_name(key.home)[1])

    def with_home(self, key: FieldKey) -> FieldKey:
        """Return a key with the home that its fields get now."""
        if (key.meaning, ANY_LOCAL_BYTES) in self._by_meaning:
            key = key._replace(local=ANY_LOCAL_BYTES)
        return key.at(self.known_home(key) or self._new_home(key))

    def known_home(self, key: FieldKey) -> str | None:
        if home := self._by_kind.get(key.kind):
            return home
        # Other tables may have renamed these codes. If the same tables give them a second name, they tell two apart.
        homes = self._by_codes.get((key.codes, key.local), ())
        if len(homes) == 1 and (key.codes, key.local, key.tables) not in self._tables:
            return next(iter(homes))
        return self._by_meaning.get((key.meaning, key.local))  # as after a change of edition

    def _new_home(self, key: FieldKey) -> str:
        for name in (self._bare_codes.get(key.codes.removesuffix(ALONG_THE_GRID)), key.name):
            if name and name not in self.taken:
                return name
        return f"{key.name}_{digest([key.meaning.encode(), key.local.encode()])}"

    def variable_of(self, home: str, maker: str) -> str:
        """Follow the splits that apply to a maker's fields."""
        variable = home
        for split in self.splits.get(home, ()):
            if split.source == variable and traits_of(maker).get(split.trait) == split.value:
                variable = split.target
        return variable

    def is_in_use(self, variable: str) -> bool:
        """Tell whether some kind of field, or some maker's fields, have a variable."""
        if self.makers.get(variable) or variable in self.dropped or repeat_and_name(variable)[1] in self.from_format_2:
            return True
        return any(split.target == variable for splits in self.splits.values() for split in splits)

    def has_room_for(self, split: Split) -> bool:
        """Tell whether a split that was made elsewhere can be added as it is, and would move no known maker."""
        if split.order != len(self.splits[split.home]) or self.is_in_use(split.target):
            return False
        return not any(traits_of(maker).get(split.trait) == split.value for maker in self.makers[split.home])

    def split_off(self, home: str, source: str, trait: str, value: str) -> Split:
        """Give a variable of their own to those fields of a variable whose maker has a certain trait."""
        target = f"{source}_{word_for(trait, value)}"
        while repeat_and_name(target)[1] in self.taken:
            target += "_"
        split = Split(home, len(self.splits[home]), source, trait, value, target)
        self.add(split)
        return split


def field_keys(texts: Iterable[str]) -> list[FieldKey]:
    """Return the keys of the fields that some arrays hold, given their `StoredArray.keys`."""
    parsed = set(map(parse_key, texts))
    return sorted(key for key in parsed if isinstance(key, FieldKey) and key.maker != DROPPED)


@lru_cache(maxsize=4096)
def are_among(keys: tuple[str, ...], recorded: tuple[str, ...]) -> bool:
    """Tell whether an array's fields are of a kind and a centre among a variable's `recorded` keys, if it has any."""
    if not recorded:
        return True
    names = NamesInUse(dict.fromkeys(recorded, ""))
    stems_of_format_2 = {stem_of(text) for text in recorded if not parse_key(text)}

    def identity(key: FieldKey) -> tuple[str, str]:
        home = names.known_home(names.with_home(key)) or ""
        return names.variable_of(home, key.maker), traits_of(key.maker)[CENTRE]

    known = set(map(identity, field_keys(recorded)))
    return all(identity(key) in known or stem_of(key.codes) in stems_of_format_2 for key in field_keys(keys))
