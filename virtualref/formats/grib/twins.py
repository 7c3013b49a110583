"""Naming a file's fields, and telling apart those of one kind that the file itself shows to be two things."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from virtualref.formats.grib.keys import NO_LOCAL_BYTES, FieldKey
from virtualref.formats.grib.kinds import DescribedField
from virtualref.formats.grib.makers import CENTRE, first_difference, traits_of, yielding_value
from virtualref.formats.grib.naming import NamesInUse

FieldOrigin = tuple[FieldKey, str]  # a field's own key, and its maker in full
Keyed = tuple[DescribedField, FieldKey]  # a field, and its key with a home


def name_fields(fields: Sequence[DescribedField], names: NamesInUse) -> dict[str, list[Keyed]]:
    """Return the fields of each variable. `names` gains their keys, and the splits that they call for."""
    by_origin: dict[FieldOrigin, list[DescribedField]] = defaultdict(list)
    for field in fields:
        by_origin[field.kind.key, field.maker].append(field)
    known_makers = {home: frozenset(makers) for home, makers in names.makers.items()}
    keys = {}
    by_home: dict[str, dict[FieldOrigin, list[DescribedField]]] = defaultdict(dict)
    for origin in sorted(by_origin, key=_plainest_first):
        key = keys[origin] = names.with_home(origin[0])
        names.add(key)
        by_home[key.home][origin] = by_origin[origin]
    for home, origins in by_home.items():
        if len(origins) > 1 and home not in names.dropped:
            _split_twins(home, origins, names, known_makers.get(home, frozenset()))
    variables: dict[str, list[Keyed]] = defaultdict(list)
    for origin, held in by_origin.items():
        key = keys[origin]
        variables[names.variable_of(key.home, origin[1])] += [(field, key) for field in held]
    return variables


def _plainest_first(origin: FieldOrigin) -> tuple[int, bool, FieldOrigin]:
    """Order kinds so that of two with one name, the plainer keeps it."""
    key, _ = origin
    return key.codes.count("/"), key.local != NO_LOCAL_BYTES, origin


def _split_twins(
    home: str, origins: Mapping[FieldOrigin, Sequence[DescribedField]], names: NamesInUse, known_makers: frozenset[str]
) -> None:
    for _, trait, maker, other in sorted(_twins(origins)):
        source = names.variable_of(home, maker)
        if source != names.variable_of(home, other):
            continue
        if home in names.from_format_2 and {maker, other} <= known_makers:  # the catalog has always had both there
            continue
        values = [traits_of(one)[trait] for one in (maker, other)]
        names.split_off(home, source, trait, yielding_value(trait, values, known_makers))


def _twins(origins: Mapping[FieldOrigin, Sequence[DescribedField]]) -> Iterator[tuple[int, str, str, str]]:
    """Yield each two makers whose fields cannot be one variable, after the trait that tells them apart and its rank."""
    labels = {origin: set(map(labels_of, fields)) for origin, fields in origins.items()}
    for one, other in combinations(origins, 2):
        trait = first_difference(one[1], other[1])
        if trait is None:
            continue
        pair = (origins[one][0], origins[other][0])
        is_only_one_a_member = any(field.is_member for field in pair) and any(field.number is None for field in pair)
        if trait == CENTRE or is_only_one_a_member or not labels[one].isdisjoint(labels[other]):
            yield list(traits_of(one[1])).index(trait), trait, one[1], other[1]


def labels_of(field: DescribedField) -> tuple[object, ...]:
    return field.grid.name, field.time, field.start, field.step, field.number or 0, *field.kind.positions.values()
