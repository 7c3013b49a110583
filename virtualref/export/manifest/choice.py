"""A whole dataset as Zarr arrays of references: the way that each variable goes, and the format."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from virtualref.adapters.context import ExportChunks, ReadContext, ZarrFormat
from virtualref.adapters.text import check_filled_bytes, check_missing_text
from virtualref.adapters.times import check_times
from virtualref.adapters.trees import check_tree
from virtualref.errors import ExportError, UsageError, check_choice, listed
from virtualref.export.manifest.inline import plan_inline
from virtualref.export.manifest.locations import check_locations
from virtualref.export.manifest.native import plan_native
from virtualref.export.manifest.plan import ArrayPlan, Inexact, pieces_within
from virtualref.export.manifest.whole_file import plan_whole_file
from virtualref.model.stored import Attrs, join_path, split_path
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader
from virtualref.zarr_spec import metadata
from virtualref.zarr_spec.codecs import OWN_DECODER, WHOLE_FILE

MAX_COORDINATE_BYTES = 16 << 20  # of a coordinate, or of times, that no reference can express
_SMALL_BYTES = 64 << 10
_RESERVED = (".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json", "..")
_PLANNERS = {"native": plan_native, "inline": plan_inline}
_WAY_OUT = "Read it through to_store, or copy it with materialize or to_netcdf: they can express any dataset."


class Export(NamedTuple):
    zarr_format: int
    groups: dict[str, Attrs]  # by path, parents first
    plans: dict[str, ArrayPlan]

    def documents(self) -> Iterator[tuple[str, metadata.Document]]:
        """All metadata by key, parents first."""
        for path, attrs in self.groups.items():
            named = metadata.group_v2(attrs) if self.zarr_format == 2 else {"zarr.json": metadata.group_v3(attrs)}
            yield from ((join_path(path, name), document) for name, document in named.items())
        for path, plan in self.plans.items():
            yield from ((join_path(path, name), one) for name, one in plan.documents(self.zarr_format).items())

    def readers(self, *, in_icechunk: bool) -> str:
        """Who can read it."""
        own = [path for path, plan in self.plans.items() if any(one["id"] == WHOLE_FILE for one in plan.codecs.configs)]
        is_uneven = any(not plan.grid.is_regular for plan in self.plans.values())
        more = " They must also know Zarr's rectilinear grid." * is_uneven
        configs = (one for plan in self.plans.values() for one in plan.codecs.configs)
        if formats := sorted({one["format"] for one in configs if one["id"] == OWN_DECODER}):
            return f"Only readers that have virtualref, with its support for {listed(formats)}, can read it.{more}"
        if own:
            return f"Only readers that have virtualref can read {listed(own, 4)}, with its whole-file codec.{more}"
        if is_uneven:
            return "Any Zarr reader can read it that knows the rectilinear grid, as zarr 3.2 does once that is enabled."
        way = "can read it through Icechunk" if in_icechunk else "that follows references can read it, and so can GDAL"
        return f"Any Zarr reader {way}, given the files' codecs."


def plan_export(
    readable: ReadContext,
    chunks: ExportChunks,
    zarr_format: ZarrFormat,
    *,
    instead: str = "",
    in_icechunk: bool = False,
) -> Export:
    """Raises ExportError unless every variable can be expressed. `instead` is the way to a rectilinear grid."""
    if not isinstance(chunks, str) or chunks not in get_args(ExportChunks):
        raise UsageError(f"chunks must be 'auto', 'native' or 'file', not {chunks!r}. For any other, use to_store.")
    check_choice("zarr_format", zarr_format, (2, 3, None))
    groups = {path: group.attrs for path, group in readable.root.walk()}
    arrays = readable.root.all_arrays()
    for path in (*groups, *arrays):
        if split_path(path)[1] in _RESERVED or "\\" in path:
            raise ExportError(f"cannot export {path!r}: Zarr has no such name. Leave it out with drop_variables.")
    check_tree(readable.root)
    for array in arrays.values():
        check_times(array, readable.reader)
        check_missing_text(array, readable.reader)
    plans = {} if zarr_format == 3 else _plans_in_v2(readable, chunks, None if zarr_format is None else instead)
    zarr_format = 2 if zarr_format != 3 and len(plans) == len(arrays) else 3
    if zarr_format == 3:
        check_filled_bytes(readable.root, readable.reader)
        plans = {path: _choose(array, readable, chunks, 3, is_grid_free=True) for path, array in arrays.items()}
    check_locations(dict.fromkeys(source.url for plan in plans.values() for source in plan.sources), readable.storage)
    export = Export(zarr_format, groups, plans)
    if readable.tell:
        readable.tell(export.readers(in_icechunk=in_icechunk))
    return export


def _plans_in_v2(readable: ReadContext, chunks: ExportChunks, instead: str | None) -> dict[str, ArrayPlan]:
    """They stop short at a variable that needs a rectilinear grid, or refuse it if there is advice for that."""
    plans = {}
    for path, array in readable.root.all_arrays().items():
        plan = _choose(array, readable, chunks, 2, is_grid_free=instead is None)
        if not plan.grid.is_regular and instead is not None:
            raise ExportError(f"cannot export {path!r} as Zarr v2: {_uneven(plan)}. {instead} {_WAY_OUT}")
        if not plan.grid.is_regular:
            break
        plans[path] = plan
    return plans


def _choose(
    array: VirtualArray, readable: ReadContext, chunks: ExportChunks, zarr_format: int, *, is_grid_free: bool
) -> ArrayPlan:
    """`ReadContext.scanned` is asked for only where the array will not do as it is, since that may open every file."""
    plan, causes = _best(array, _ways(array, chunks), readable.reader, zarr_format)
    if not (plan and (is_grid_free or plan.grid.is_regular)) and (scanned := readable.scanned(array)) is not array:
        array = scanned
        (found, causes) = _best(scanned, _ways(scanned, chunks), readable.reader, zarr_format)
        plan = found or plan
    if plan is not None:
        return plan
    others = {"native": ["file"], "file": ["native"], "auto": []}[chunks]
    advice = ' Pass chunks="auto", which is exact here.' * bool(_best(array, others, readable.reader, zarr_format)[0])
    raise ExportError(f"cannot export {array.name!r} with chunks={chunks!r}: {causes}.{advice} {_WAY_OUT}")


def _best(array: VirtualArray, ways: list[str], reader: Reader, zarr_format: int) -> tuple[ArrayPlan | None, str]:
    """The first way that is exact with a regular grid, or else the first that is exact; and why others are not."""
    exact = None
    causes = []
    for way in ways:
        try:
            plan = plan_whole_file(array) if way == "file" else _PLANNERS[way](array, reader, zarr_format)
        except Inexact as cause:
            causes.append(str(cause))
            continue
        if plan.grid.is_regular:
            return plan, ""
        exact = exact or plan
    return exact, "; and ".join(dict.fromkeys(causes))


def _ways(array: VirtualArray, chunks: ExportChunks) -> list[str]:
    """Data variables are not copied into references, unless they are small and their type is the obstacle."""
    if 0 in array.shape or all(piece.stored.table.is_inline for piece in pieces_within(array, None)):
        return ["inline"]
    is_time = array.common_type is not None and array.common_type.time_units is not None
    if array.role != "data" or is_time or array.dtype.hasobject:
        return ["native", *["inline"] * (array.nbytes <= MAX_COORDINATE_BYTES), *["file"] * (chunks != "native")]
    if chunks == "file":
        filters = next(pieces_within(array, None)).stored.layout.filters
        return ["native", "file"] if [step.id for step in filters] == [WHOLE_FILE] else ["file"]
    is_small = array.dtype.kind in "SV" and array.nbytes <= _SMALL_BYTES
    return ["native", *["inline"] * is_small, *["file"] * (chunks == "auto")]


def _uneven(plan: ArrayPlan) -> str:
    axis, lengths = next((axis, own) for axis, own in enumerate(plan.grid.lengths) if isinstance(own, tuple))
    pieces = pieces_within(plan.array, None)
    odd = next((p for p in pieces if p.origin[axis] % lengths[0] or p.shape[axis] % lengths[0]), None)
    if odd is None:
        odd = max(pieces_within(plan.array, None), key=lambda piece: piece.chunks[axis] != lengths[0])
    shown = ", ".join(map(str, lengths[:8])) + ", ..." * (len(lengths) > 8)
    return (
        f"its chunks along {plan.array.dims[axis]!r} differ in length ({shown}; see {odd.source.url}), "
        "which needs the rectilinear grid of Zarr v3"
    )
