"""`engine="virtualref"`. xarray imports this module whenever it looks for engines, so it imports the rest late."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from xarray import Dataset, DataTree
from xarray.backends import BackendEntrypoint

from virtualref.errors import UsageError, redact

if TYPE_CHECKING:
    from virtualref.api import References

_DECODING = ("mask_and_scale", "decode_times", "concat_characters", "decode_coords", "use_cftime", "decode_timedelta")
_LOADING = ("version", "storage_options", "catalog_options", "allow", "remap")


class VirtualRefBackend(BackendEntrypoint):
    """Opens `References`, whatever `virtualref.load` takes, or one data file."""

    description = "Open virtualref catalogs and Kerchunk references lazily"
    supports_groups = True
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "group", *_DECODING, *_LOADING)

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        if isinstance(filename_or_obj, str | os.PathLike):
            return os.fspath(filename_or_obj).rstrip("/").endswith(".vref")
        return type(filename_or_obj).__module__.startswith("virtualref.api")

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        **options: Any,
    ) -> Dataset:
        references, decoding = _load(filename_or_obj, options)
        return _named(references._open_group(group, drop_variables=drop_variables, **decoding), filename_or_obj)

    def open_groups_as_dict(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        **options: Any,
    ) -> dict[str, Dataset]:
        references, decoding = _load(filename_or_obj, options)
        groups = _groups(references, group, drop_variables=drop_variables, **decoding)
        # As in the netcdf4 engine, the keys are relative if a group is given.
        return {(path[1:] or ".") if group else path: _named(one, filename_or_obj) for path, one in groups.items()}

    def open_datatree(  # type: ignore[override]
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        **options: Any,
    ) -> DataTree:
        references, decoding = _load(filename_or_obj, options)
        groups = _groups(references, group, drop_variables=drop_variables, **decoding)
        for path, node in references.root.subgroup(group).walk():
            for name, array in node.arrays.items():
                if path and array.not_in_tree and name in groups[f"/{path}"].variables:
                    raise _no_tree(f"{array.not_in_tree}, so a tree would show the one under the other")
        try:
            return DataTree.from_dict({path: _named(one, filename_or_obj) for path, one in groups.items()})
        except ValueError as error:  # a group and one above it use a dimension's name for different things
            raise _no_tree(str(error).partition(":")[0]) from error


def _named(dataset: Dataset, target: Any) -> Dataset:
    """Without a source in its encoding, xarray would put the URL there as it was given."""
    if isinstance(target, str) and (shown := redact(target)) != target:
        dataset.encoding["source"] = shown
    return dataset


def _no_tree(cause: str) -> UsageError:
    return UsageError(f"cannot open these groups as a tree: {cause}. Use xarray.open_groups, or pass group=.")


def _groups(references: "References", group: str | None, **decoding: Any) -> dict[str, Dataset]:
    return {
        f"/{path}": references._open_group(f"{group or ''}/{path}", **decoding)
        for path, _ in references.root.subgroup(group).walk()
    }


def _load(target: Any, options: Mapping[str, Any]) -> tuple["References", dict[str, Any]]:
    from virtualref.api.functions import load_or_scan

    if unknown := set(options) - {*_DECODING, *_LOADING}:
        raise TypeError(f"the virtualref engine has no option {min(unknown)!r}; it has {['group', *_LOADING]}")
    loading = {name: options[name] for name in _LOADING if name in options}
    return load_or_scan(target, **loading), {name: options[name] for name in _DECODING if name in options}
