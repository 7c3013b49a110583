"""`engine="virtualref"`. xarray imports this module whenever it looks for engines, so it imports the rest late."""

import os
from collections.abc import Mapping
from typing import Any

from xarray import Dataset, DataTree
from xarray.backends import BackendEntrypoint

from virtualref.errors import UsageError, redact

_DECODERS = ("mask_and_scale", "decode_times", "concat_characters", "decode_coords", "use_cftime", "decode_timedelta")
_DECODING = (*_DECODERS, "drop_variables")
_LOADING = ("version", "storage_options", "catalog_options", "allow", "remap")


class VirtualRefBackend(BackendEntrypoint):
    """Opens `References`, whatever `virtualref.load` takes, or one data file."""

    description = "Open virtualref catalogs and Kerchunk references lazily"
    supports_groups = True
    open_dataset_parameters = ("filename_or_obj", "group", *_DECODING, *_LOADING)

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        if isinstance(filename_or_obj, str | os.PathLike):
            return os.fspath(filename_or_obj).rstrip("/").endswith(".vref")
        return type(filename_or_obj).__module__.startswith("virtualref.api")

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> Dataset:
        return _Opened(filename_or_obj, options).dataset("")

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, Dataset]:
        """As in the netcdf4 engine, the keys are relative if a group is given."""
        opened = _Opened(filename_or_obj, options)
        return {(path or ".") if opened.group else f"/{path}": opened.dataset(path) for path in opened.nodes()}

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> DataTree:
        opened = _Opened(filename_or_obj, options)
        groups = {}
        for path, node in opened.nodes().items():
            groups[f"/{path}"] = dataset = opened.dataset(path)
            for name, array in node.arrays.items():
                if path and array.not_in_tree and name in dataset.variables:
                    raise _no_tree(f"{array.not_in_tree}, so a tree would show the one under the other")
        try:
            return DataTree.from_dict(groups)
        except ValueError as error:  # a group and one above it use a dimension's name for different things
            raise _no_tree(str(error).partition(":")[0]) from error


class _Opened:
    def __init__(self, target: Any, options: Mapping[str, Any]) -> None:
        from virtualref.adapters.xarray import name_tasks_after
        from virtualref.api.functions import load_or_scan

        if unknown := set(options) - {"group", *_DECODING, *_LOADING}:
            raise TypeError(f"the virtualref engine has no option {min(unknown)!r}; it has {['group', *_LOADING]}")
        self._target = target
        self.group = options.get("group")
        self._references = load_or_scan(target, **{name: options[name] for name in _LOADING if name in options})
        self._decoding = {name: options[name] for name in _DECODING if name in options}
        from virtualref.api.internal import dataset_source

        name_tasks_after(dataset_source(self._references).identity)

    def nodes(self) -> dict[str, Any]:
        return dict(self._references.root.subgroup(self.group).walk())

    def dataset(self, path: str) -> Dataset:
        dataset = self._references._open_group(f"{self.group or ''}/{path}" if path else self.group, **self._decoding)
        if isinstance(self._target, str) and (shown := redact(self._target)) != self._target:
            dataset.encoding["source"] = shown  # or xarray would put the URL there as it was given
        return dataset


def _no_tree(cause: str) -> UsageError:
    return UsageError(f"cannot open these groups as a tree: {cause}. Use xarray.open_groups, or pass group=.")
