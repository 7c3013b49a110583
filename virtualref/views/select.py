"""Views by name, position and label. xarray says which positions an indexer means, but that a longitude wraps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from virtualref.errors import SelectionError, UsageError, listed
from virtualref.model.semantic_attrs import BY_POSITION, without
from virtualref.model.stored import Attrs, ancestors, is_named, join_path, split_path
from virtualref.model.virtual import VirtualArray
from virtualref.views.georeference import placing_view
from virtualref.views.labels import coordinate_of, in_short, length_of, values_of
from virtualref.views.longitude import is_longitude, wrapped_positions
from virtualref.views.take import AxisIndexer, take
from virtualref.views.view import View, ViewContext, groups_of

Keys = Mapping[str, Mapping[str, AxisIndexer]]  # by group and dimension
_FAILURES = (KeyError, IndexError, TypeError, ValueError, NotImplementedError, OverflowError)


def pick(viewed: ViewContext, names: str | Iterable[str]) -> View:
    """Variables, by path or by bare name, or whole groups; with the coordinates along their dimensions."""
    wanted = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    chosen: set[str] = set()
    for name in wanted:
        paths = [path for path in viewed.arrays if isinstance(name, str) and is_named(path, (name,))]
        if not (paths := paths or [path for path in viewed.arrays if str(name).strip("/") in ancestors(path)]):
            raise SelectionError(f"there is no variable {name!r}. There are {listed(viewed.arrays, 40) or 'none'}.")
        chosen.update(paths)
    needed = defaultdict[str, set[str]](set)
    for path in chosen:
        for dim, length in zip(viewed.dims[path], viewed.arrays[path].shape, strict=False):
            for group in _sharing(viewed, path, dim, length):
                needed[group].add(dim)
    groups = groups_of(chosen)
    for path in viewed.view.coordinates & viewed.arrays.keys():
        if (group := split_path(path)[0]) in groups and needed[group].issuperset(viewed.dims[path]):
            chosen.add(path)
    kept = {path: array.dims for path, array in viewed.arrays.items() if path in chosen}
    view = viewed.changed(dict.fromkeys(kept, ()), kept)
    return replace(view, groups=tuple(group for group in view.groups if group in groups))


def _sharing(viewed: ViewContext, path: str, dim: str, length: int) -> Iterator[str]:
    """A variable's group, and those above it for which its dimension is theirs too."""
    for group in ancestors(path):
        coordinate = viewed.arrays.get(join_path(group, dim))
        if coordinate is not None and coordinate.shape[:1] != (length,) and group != split_path(path)[0]:
            return
        yield group
        if coordinate is not None and dim not in viewed.view.dims:
            return


def isel(viewed: ViewContext, indexers: Mapping[str, Any], *, drop: bool = False) -> View:
    keys = defaultdict[str, dict[str, AxisIndexer]](dict)
    for dim, indexer in indexers.items():
        for group, length in _lengths(viewed, dim).items():
            keys[group][dim] = _by_position(dim, length, indexer)
    return taking(viewed, keys, drop=drop)


def sel(viewed: ViewContext, indexers: Mapping[str, Any], *, drop: bool = False, **search: Any) -> View:
    """`search` is xarray's `method` and `tolerance`."""
    keys = defaultdict[str, dict[str, AxisIndexer]](dict)
    for name, indexer in indexers.items():
        paths = [path for path, dims in viewed.dims.items() if split_path(path)[1] == name and len(dims) == 1]
        for path, dims in viewed.dims.items():
            if split_path(path)[1] == name and len(dims) > 1 and not paths:
                raise UsageError(
                    f"cannot select by the labels of {path!r}, which lie along {list(dims)}. First select one label of "
                    "each but one of those, or select by position with isel (--isel)."
                )
        is_dim = any(name in dims for dims in viewed.dims.values())
        dim = viewed.dims[paths[0]][0] if paths and not is_dim else name
        found = dict[str, AxisIndexer]()
        for group, length in _lengths(viewed, dim).items():
            if dim in keys[group]:
                raise UsageError(f"two indexers select along {dim!r}. Apply one after the other.")
            if not paths and not any(value is not None for value in search.values()):  # as in xarray
                keys[group][dim] = _by_position(dim, length, indexer)
                continue
            if (path := _labels_for(viewed, group, name, dim, length)) not in found:
                found[path] = _by_label(viewed, path, dim, indexer, search)
            keys[group][dim] = found[path]
    return taking(viewed, keys, drop=drop)


def taking(viewed: ViewContext, keys: Keys, *, drop: bool = False) -> View:
    """With `drop`, a coordinate that is left with no dimension goes."""
    changes = {}
    dims = {}
    for path, array in viewed.arrays.items():
        own = keys.get(split_path(path)[0], {})
        taken = {axis: own[dim] for axis, dim in enumerate(viewed.dims[path]) if dim in own}
        scalars = [axis for axis, key in taken.items() if isinstance(key, int)]
        if not (drop and path in viewed.view.coordinates and 0 < len(scalars) == len(viewed.dims[path])):
            changes[path] = [partial(take, axis=axis, key=key) for axis, key in reversed(taken.items())]
            dims[path] = tuple(dim for axis, dim in enumerate(array.dims) if axis not in scalars)
            if (placing := placing_view(viewed, path, keys)) is not None:
                changes[path].append(partial(_placed_by, placing))
    return viewed.changed(changes, dims)


def _placed_by(placing: Attrs, array: VirtualArray) -> VirtualArray:
    return replace(array, attrs={**without(BY_POSITION, array.attrs), **placing})


def as_key(positions: np.ndarray) -> AxisIndexer:
    """
    >>> as_key(np.array([6, 3, 0])), as_key(np.array(2))
    (range(6, -3, -3), 2)
    """
    if not positions.ndim:
        return int(positions)
    first = int(positions[0]) if len(positions) else 0
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    is_even = step and (np.diff(positions) == step).all()
    return range(first, first + step * len(positions), step) if is_even else positions.astype(np.int64)


def _lengths(viewed: ViewContext, dim: str) -> dict[str, int]:
    """By each group that has the dimension."""
    users = [path for path, dims in viewed.dims.items() if dim in dims]
    if not users:
        known = dict.fromkeys(dim for dims in viewed.dims.values() for dim in dims)
        raise SelectionError(f"there is no dimension {dim!r}. There are {listed(known, 40) or 'none'}.")
    return {split_path(path)[0]: length_of(viewed, path, dim) for path in users}


def _labels_for(viewed: ViewContext, group: str, name: str, dim: str, length: int) -> str:
    """The path of the coordinate that a group has, or inherits."""
    path = coordinate_of(viewed, group, name)
    own = [array for at, array in viewed.arrays.items() if split_path(at)[0] == group and dim in array.dims]
    is_inherited = split_path(path)[0] != group
    if not path or viewed.dims[path] != (dim,) or viewed.arrays[path].shape[0] != length:
        cause = f"has no coordinate {name!r} along its {dim!r}"
    elif is_inherited and any(array.not_in_tree for array in own):
        cause = f"may not share {path!r}"
    else:
        return path
    raise UsageError(
        f"cannot select by the labels of {name!r}: {f'the group {group!r}' if group else 'the dataset'} {cause}. "
        "Select by position with isel (--isel), or first pick variables that have it."
    )


def _by_position(dim: str, length: int, indexer: Any) -> AxisIndexer:
    def failure(error: Exception) -> str:
        return f"{dim!r} has no position {indexer!r} ({error}). Its length is {length}."

    if isinstance(indexer, slice):  # an axis may be too long to list
        try:
            key = range(length)[indexer]
        except (TypeError, ValueError) as error:
            raise SelectionError(failure(error)) from None
        return key if len(key) > 1 else range(key.start, key.start + len(key))
    return _positions(lambda: xr.Variable(dim, np.arange(length))[_plain(dim, indexer)].values, failure)


def _by_label(viewed: ViewContext, path: str, dim: str, indexer: Any, search: Mapping[str, Any]) -> AxisIndexer:
    """Return the positions along `dim` that an indexer means, by the labels of the coordinate at `path`."""
    name = split_path(path)[1]
    labels = values_of(viewed.arrays[path], viewed.reader)

    def failure(error: Exception) -> str:
        if isinstance(error, KeyError) or (search.get("method") is None and not isinstance(indexer, slice)):
            return f"{name!r} has no label {indexer!r}. It has {in_short(labels)}."
        return f"cannot select {indexer!r} along {name!r} ({error}). It has {in_short(labels)}."

    def select(among: np.ndarray, wanted: Any) -> np.ndarray:
        positions = xr.DataArray(np.arange(len(among)), {name: (dim, among)}, [dim])
        positions = positions if name == dim else positions.set_xindex(name)
        return positions.sel({name: wanted}, **search).values

    def find() -> np.ndarray:
        wanted = _plain(dim, indexer)
        wrapped = None
        if is_longitude(path, viewed.arrays[path].attrs, labels):
            is_exact = all(option is None for option in search.values())
            wrapped = wrapped_positions(labels, wanted, select, is_exact=is_exact)
        return select(labels, wanted) if wrapped is None else wrapped

    return _positions(find, failure)


def _plain(dim: str, indexer: Any) -> Any:
    if isinstance(indexer, xr.DataArray | xr.Variable):
        if indexer.dims not in ((), (dim,)):
            raise UsageError(
                f"a view takes scalars, slices and lists, and the indexer for {dim!r} has the dimensions "
                f"{indexer.dims}. Pass its values, or select points from to_xarray()."
            )
        return indexer.values
    return indexer


def _positions(find: Callable[[], np.ndarray], failure: Callable[[Exception], str]) -> AxisIndexer:
    try:
        return as_key(find())
    except UsageError:
        raise
    except _FAILURES as error:
        raise SelectionError(failure(error)) from None
