"""A whole dataset as Zarr arrays of references: the way that each variable goes, and the format."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, get_args

from virtualref.errors import ExportError, UsageError
from virtualref.export.manifest.inline import nbytes, plan_inline
from virtualref.export.manifest.locations import check_locations
from virtualref.export.manifest.native import plan_native
from virtualref.export.manifest.plan import Inexact, Plan, pieces_within
from virtualref.export.manifest.whole_file import plan_whole_file
from virtualref.model.stored import Attrs, join_path, split_path
from virtualref.model.virtual import VirtualArray
from virtualref.views.readable import ExportChunks, Readable, ZarrFormat
from virtualref.views.times import check_times
from virtualref.zarr_spec import metadata
from virtualref.zarr_spec.codecs import WHOLE_FILE

MAX_COORDINATE_BYTES = 16 << 20  # of a coordinate, or of times, that no reference can express
_SMALL_BYTES = 64 << 10
_RESERVED = (".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json", "..")
_WAY_OUT = "Read it through to_store, or copy it with materialize: both can express any dataset."


class Export(NamedTuple):
    zarr_format: int
    groups: dict[str, Attrs]  # by path, parents first
    plans: dict[str, Plan]

    def documents(self) -> Iterator[tuple[str, metadata.Document]]:
        """All metadata by key, parents first."""
        for path, attrs in self.groups.items():
            named = metadata.group_v2(attrs) if self.zarr_format == 2 else {"zarr.json": metadata.group_v3(attrs)}
            yield from ((join_path(path, name), document) for name, document in named.items())
        for path, plan in self.plans.items():
            yield from (
                (join_path(path, name), document) for name, document in plan.documents(self.zarr_format).items()
            )


def plan_export(readable: Readable, chunks: ExportChunks, zarr_format: ZarrFormat, *, instead: str = "") -> Export:
    """Raises ExportError unless every variable can be expressed. `instead` is the way to a rectilinear grid."""
    if not isinstance(chunks, str) or chunks not in get_args(ExportChunks):
        raise UsageError(f"chunks must be 'auto', 'native' or 'file', not {chunks!r}. For any other, use to_store.")
    if zarr_format not in (None, 2, 3):
        raise UsageError(f"zarr_format must be 2, 3 or None, not {zarr_format!r}")
    groups, arrays = {path: group.attrs for path, group in readable.root.walk()}, readable.root.all_arrays()
    for path in (*groups, *arrays):
        if split_path(path)[1] in _RESERVED or "\\" in path:
            raise ExportError(f"cannot export {path!r}: Zarr has no such name. Leave it out with drop_variables.")
    for array in arrays.values():
        check_times(array, readable.reader)
    plans = {}
    for path, array in arrays.items():
        plans[path] = plan = _choose(array, readable, chunks, zarr_format or 2)
        if not plan.is_regular and zarr_format is None:
            return plan_export(readable, chunks, 3)
        if not plan.is_regular and zarr_format == 2:
            raise ExportError(f"cannot export {path!r} as Zarr v2: {_uneven(plan)}. {instead} {_WAY_OUT}")
    check_locations(dict.fromkeys(source.url for plan in plans.values() for source in plan.sources))
    return Export(zarr_format or 2, groups, plans)


def _choose(array: VirtualArray, readable: Readable, chunks: ExportChunks, zarr_format: int) -> Plan:
    """The first way that is exact with a regular grid, or else the first that is exact."""
    ways: dict[str, Callable[[], Plan]] = {
        "native": lambda: plan_native(array, readable.reader, zarr_format),
        "inline": lambda: plan_inline(array, readable.reader, zarr_format),
        "file": lambda: plan_whole_file(array),
    }
    exact, causes = [], {}
    for way in _ways(array, chunks):
        try:
            exact.append(ways[way]())
        except Inexact as cause:
            causes[way] = str(cause)
        if exact and exact[-1].is_regular:
            return exact[-1]
    if exact:
        return exact[0]
    other = ""
    if chunks != "auto" and _is_exact(ways["file" if chunks == "native" else "native"]):
        other = ' Pass chunks="auto", which is exact here.'
    cause_text = "; and ".join(dict.fromkeys(causes.values()))
    raise ExportError(f"cannot export {array.name!r} with chunks={chunks!r}: {cause_text}.{other} {_WAY_OUT}")


def _ways(array: VirtualArray, chunks: ExportChunks) -> list[str]:
    """Data variables are not copied into references, unless they are small and their type is the obstacle."""
    if 0 in array.shape or all(piece.array.stored.table.is_inline for piece in pieces_within(array, None)):
        return ["inline"]
    is_time = array.common_type is not None and array.common_type.time_units is not None
    if array.role != "data" or is_time or array.dtype.hasobject:
        return ["native", *["inline"] * (nbytes(array) <= MAX_COORDINATE_BYTES), *["file"] * (chunks != "native")]
    if chunks == "file":
        filters = next(pieces_within(array, None)).array.stored.layout.filters
        imported = [step.id for step in filters] == [WHOLE_FILE]  # so its stored chunks are whole files already
        return ["native"] * imported + ["file"]
    is_small = array.dtype.kind in "SV" and nbytes(array) <= _SMALL_BYTES
    return ["native", *["inline"] * is_small, *["file"] * (chunks == "auto")]


def _is_exact(way: Callable[[], Plan]) -> bool:
    try:
        way()
    except Inexact:
        return False
    return True


def _uneven(plan: Plan) -> str:
    axis, lengths = next((axis, lengths) for axis, lengths in enumerate(plan.grid) if isinstance(lengths, tuple))
    pieces = pieces_within(plan.array, None)
    odd = next((p for p in pieces if p.origin[axis] % lengths[0] or p.shape[axis] % lengths[0]), None)
    if odd is None:
        odd = max(pieces_within(plan.array, None), key=lambda piece: piece.array.chunks[axis] != lengths[0])
    shown = ", ".join(map(str, lengths[:8])) + ", ..." * (len(lengths) > 8)
    return (
        f"its chunks along {plan.array.dims[axis]!r} differ in length ({shown}; see {odd.array.source.url}), "
        "which needs the rectilinear grid of Zarr v3"
    )
