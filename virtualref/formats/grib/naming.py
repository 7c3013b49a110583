"""Which variable a field gets beside the fields that a catalog or a file has already.

A field's own name is not enough. ecCodes' tables rename parameters, and give some the same name. So a catalog stores a
key for each kind of field, and a later field gets a name in use only if its key shows that it is the same thing.
"""

from collections import defaultdict
from collections.abc import Mapping

from virtualref.formats.grib.keys import ANY_LOCAL_BYTES, DROPPED, Key, Split, parse_key, repeat_and_name
from virtualref.formats.grib.makers import traits_of, word_for
from virtualref.formats.grib.products import digest


class Names:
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

    def add(self, key: Key | Split) -> None:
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

    def with_home(self, key: Key) -> Key:
        """Return a key with the home that its fields get now."""
        if (key.meaning, ANY_LOCAL_BYTES) in self._by_meaning:
            key = key._replace(local=ANY_LOCAL_BYTES)
        return key.at(self.known_home(key) or self._new_home(key))

    def known_home(self, key: Key) -> str | None:
        if home := self._by_kind.get(key.kind):
            return home
        # Other tables may have renamed these codes. If the same tables give them a second name, they tell two apart.
        homes = self._by_codes.get((key.codes, key.local), ())
        if len(homes) == 1 and (key.codes, key.local, key.tables) not in self._tables:
            return next(iter(homes))
        return self._by_meaning.get((key.meaning, key.local))  # as after a change of edition

    def _new_home(self, key: Key) -> str:
        for name in (self._bare_codes.get(key.codes), key.name):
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

    def split_off(self, home: str, source: str, trait: str, value: str) -> Split:
        """Give a variable of their own to those fields of a variable whose maker has a certain trait."""
        target = f"{source}_{word_for(trait, value)}"
        while repeat_and_name(target)[1] in self.taken:
            target += "_"
        split = Split(home, len(self.splits[home]), source, trait, value, target)
        self.add(split)
        return split
