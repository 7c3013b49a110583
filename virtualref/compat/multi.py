"""`MultiZarrToZarr`."""

import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from virtualref.api import References, combine, load
from virtualref.api.dataset_sources import ImportedDatasetSource
from virtualref.api.internal import dataset_source
from virtualref.compat.output import Refs, as_json, deliver, inlined, is_parquet
from virtualref.compat.reshape import with_coordinates, with_variable_name
from virtualref.compat.selectors import Input, lacks_units, raw_source
from virtualref.errors import CombineError, ScanError, UsageError
from virtualref.export.destinations import write_references
from virtualref.kerchunk.check import checked, trusted
from virtualref.kerchunk.documents import flatten
from virtualref.kerchunk.evidence import document_of, evidence_in
from virtualref.kerchunk.files import read_references
from virtualref.kerchunk.imported import Imported
from virtualref.kerchunk.importer import Importer, Stored, importing
from virtualref.kerchunk.slabs import varying_dims
from virtualref.model.stored import StoredArray, is_named
from virtualref.storage import Options, Storage, urls
from virtualref.table.keywords import parse_names

Given = urls.PathLike | Mapping[str, Any]


def drop(fields: str | tuple[str, ...]) -> Callable[[Refs], Refs]:
    """A `preprocess` that removes the keys that start with any of `fields`."""

    def preprocess(refs: Refs) -> Refs:
        for key in [key for key in refs if key.startswith(fields)]:
            del refs[key]
        return refs

    return preprocess


class MultiZarrToZarr:
    """Combine references, as `kerchunk.combine.MultiZarrToZarr` does. The files may differ in chunks and encoding.

    Parameters
    ----------
    path
        References, as dicts or as the URLs of JSON files or parquet folders. With `indicts`, just their names.
    indicts
        The references that `path` names.
    coo_map
        By dimension, where each input's labels come from: ``"data:VAR"``, ``"cf:VAR"``, ``"attr:NAME"``,
        ``"vattr:VAR:NAME"``, ``"INDEX"``, a compiled pattern for its name, a list, a constant, or a function
        of ``(index, zarr group, dimension, name)``. The key ``"var"`` renames the input's one data variable.
    concat_dims
        The dimensions to combine along; by default the keys of `coo_map`. Each variable gains those that it lacks,
        unless it is the coordinate of a dimension or is in `identical_dims`.
    coo_dtypes
        By dimension, the type that the labels are cast to.
    identical_dims
        Variables to take from one input unchecked. Any other coordinate must be equal in all.
    target_options
        Passed to fsspec for the references.
    remote_protocol, remote_options
        The protocol of data URLs that have none, and what to pass to fsspec for the data.
    inline_threshold
        Chunks of fewer bytes are put in the references themselves.
    preprocess, postprocess
        Called with the mapping from keys to references: of each input, and of the result.
    out
        A mapping to fill, such as fsspec's ``LazyReferenceMapper``.
    """

    def __init__(
        self,
        path: Given | Sequence[Given],
        indicts: Sequence[Mapping[str, Any]] | None = None,
        coo_map: Mapping[str, Any] | None = None,
        concat_dims: str | Sequence[str] | None = None,
        coo_dtypes: Mapping[str, Any] | None = None,
        identical_dims: Sequence[str] | None = None,
        target_options: Options = None,
        remote_protocol: str | None = None,
        remote_options: Options = None,
        inline_threshold: int = 500,
        preprocess: Callable[[Refs], Any] | None = None,
        postprocess: Callable[[Refs], Any] | None = None,
        out: MutableMapping[str, Any] | None = None,
    ) -> None:
        self.path = [path] if isinstance(path, str | os.PathLike | Mapping) else list(path)
        self.concat_dims = list(parse_names(coo_map if concat_dims is None else concat_dims))
        self.coo_map = {dim: "VARNAME" if dim == "var" else f"data:{dim}" for dim in self.concat_dims}
        self.coo_map.update(coo_map or {})
        self.coo_dtypes = dict(coo_dtypes or {})
        self.identical_dims = list(parse_names(identical_dims))
        self.remote_protocol = remote_protocol
        self.inline = inline_threshold
        self.preprocess = preprocess
        self.postprocess = postprocess
        self.out = out
        self._indicts = indicts
        self._targets = Storage(target_options)
        self._data = Storage(remote_options)
        self._dims = [dim for dim in self.concat_dims if dim != "var"]
        self._original: Given | None = None
        if not self._dims:
            raise UsageError("concat_dims or coo_map must name a dimension to combine along")
        if unused := self.coo_map.keys() - {*self._dims, "var"}:
            raise UsageError(f"coo_map names {min(unused)!r}, which is not in concat_dims={self.concat_dims}")
        if both := self.coo_map.keys() & set(self.identical_dims):
            raise UsageError(f"{min(both)!r} cannot be both combined along and in identical_dims")
        if indicts is not None and len(indicts) != len(self.path):
            raise UsageError(f"path has {len(self.path)} names for {len(indicts)} indicts")

    @classmethod
    def append(
        cls,
        path: Given | Sequence[Given],
        original_refs: Given,
        remote_protocol: str | None = None,
        remote_options: Options = None,
        target_options: Options = None,
        **kwargs: Any,
    ) -> Self:
        """Add to combined references, with the arguments that made them. Parquet references are rewritten in place."""
        remote: dict[str, Any] = {"remote_protocol": remote_protocol, "remote_options": remote_options}
        combiner = cls(path, target_options=target_options, **remote, **kwargs)
        combiner._original = original_refs
        return combiner

    def translate(self, filename: urls.PathLike | None = None, storage_options: Options = None) -> Any:
        """The combined references, which are also written as JSON if there is a `filename`."""
        combined = self._combined()
        exported = combined.to_dict()
        refs = inlined(exported["refs"], self.inline, self._data)
        if self.postprocess is not None:
            changed = self.postprocess(refs)
            refs = as_json(refs if changed is None else changed)
        document = document_of(refs, evidence_in(exported))
        if filename is not None:
            write_references(*dataset_source(combined).destination(filename, storage_options or {}), document)
        if self._original is not None and self.out is None and (amended := self._amend(document)) is not None:
            return amended
        return deliver(document, self.out)

    def _combined(self) -> References:
        inputs = list(self._inputs())
        self._check_raw_labels(inputs)
        parts = [] if self._original is None else [self._import(self._original, "original_refs", None)]
        by_dim = {dim: self._coordinates(dim, inputs, parts) for dim in self._dims}
        parts += [self._reshaped(one, {dim: by_dim[dim][one.index] for dim in self._dims}) for one in inputs]
        dims = parse_names([*self._dims, *(dim for part in parts for dim in varying_dims(part))])
        paths = {path for part in parts for path in part.arrays}
        identical = [
            name for name in self.identical_dims if name not in dims and any(is_named(p, (name,)) for p in paths)
        ]
        return combine(map(self._references, parts), dim=dims, identical=identical)

    def _inputs(self) -> Iterator[Input]:
        named = (
            self.path if self._indicts is not None else [found for item in self.path for found in self._expand(item)]
        )
        for index, (name, given) in enumerate(zip(named, self._indicts or named, strict=True)):
            text = None if isinstance(name, Mapping) else os.fspath(name)
            imported = self._import(given, text or f"path[{index}]", self.preprocess)
            if isinstance(name, Mapping):
                text = (name.get("templates") or {}).get("u") or next((s.url for s in imported.sources), None)
            yield Input(index, text, self._references(imported), imported)

    def _expand(self, given: Given) -> list[Given]:
        if isinstance(given, Mapping):
            return [given]
        url = urls.normalize(given)
        return [*self._targets.glob(url)] or [url] if self._targets.is_pattern(url) else [url]

    def _import(self, given: Given, origin: str, preprocess: Callable[[Refs], Any] | None) -> Imported:
        origin = origin if isinstance(given, Mapping) else urls.normalize(given)
        importer = partial(Importer, origin, self._locate, self._data)
        with importing(origin):
            found = Stored(given) if isinstance(given, Mapping) else read_references(origin, self._targets)
            if found is None:
                raise ScanError(f"{origin} is not Kerchunk references. Pass a data file to SingleHdf5ToZarr first.")
            # The result will vouch for the files, so nobody could tell later that an input was out of date.
            imported = checked(importer().from_stored(found, self._targets), self._data)
            if preprocess is None:
                return imported
            refs = flatten(self._references(imported).to_dict() if found.folder else found.document)
        changed = preprocess(refs)
        return trusted(importer().from_document(changed if isinstance(changed, Mapping) else refs))

    def _references(self, imported: Imported) -> References:
        return References(ImportedDatasetSource(self._data, imported))

    def _locate(self, url: str) -> str:
        """As in Kerchunk, the caller vouches for where the references point."""
        is_bare = "://" not in url and self.remote_protocol not in (None, "file", "local")
        return urls.normalize(f"{self.remote_protocol}://{url.lstrip('/')}" if is_bare else url)

    def _check_raw_labels(self, inputs: Sequence[Input]) -> None:
        """Numbers in different units would be sorted into a wrong order."""
        for dim in self._dims:
            path = raw_source(self.coo_map[dim], dim)
            found = {
                str(array.attrs.get("units")): one.imported.origin
                for one in inputs
                if (array := one.imported.arrays.get(path or ""))
            }
            if len(found) > 1:
                where = " but ".join(f"{units!r} in {origin}" for units, origin in list(found.items())[:2])
                raise CombineError(f"cannot take {dim!r} from {path!r}, which is in {where}. Pass 'cf:{path}'.")

    def _coordinates(self, dim: str, inputs: Sequence[Input], originals: Sequence[Imported]) -> list[StoredArray]:
        """Return each input's labels along a dimension. Raise CombineError if their units are in doubt."""
        selector = self.coo_map[dim]
        dtype = self.coo_dtypes.get(dim)
        references = [one.imported for one in inputs]
        if dtype is None or np.dtype(dtype).kind != "M":  # a cast has replaced the units of the original references
            references = [*originals, *references]
        coordinates = [one.coordinate(selector, dim, dtype, references[0]) for one in inputs]
        units = sorted({str(array.attrs["units"]) for array in coordinates if "units" in array.attrs})
        if len(units) > 1 and lacks_units(selector, dim) and self._gives_numbers(inputs[0], dim):
            raise CombineError(
                f"cannot tell whether the numbers that coo_map gives for {dim!r} are in {units[0]!r} or {units[1]!r}, "
                f"since the inputs differ. Pass 'cf:{dim}' for each input's own times, or a list of dates."
            )
        return coordinates

    def _gives_numbers(self, one: Input, dim: str) -> bool:
        return np.ravel(one.select(self.coo_map[dim], dim)).dtype.kind in "iuf"

    def _reshaped(self, one: Input, coordinates: Mapping[str, StoredArray]) -> Imported:
        reader = dataset_source(one.references).read_context.reader
        imported = with_coordinates(one.imported, coordinates, tuple(self.identical_dims), reader)
        if (selector := self.coo_map.get("var", "VARNAME")) == "VARNAME":
            return imported
        return with_variable_name(imported, str(one.select(selector, "var")), self._dims)

    def _amend(self, document: Refs) -> Any:
        """Write over `original_refs` if they are parquet, and give what Kerchunk returns."""
        original: Any = self._original
        if is_parquet(original):
            url = original.fs.unstrip_protocol(original.root)
            options = original.fs.storage_options
            size = original.record_size
        else:
            found = None if isinstance(original, Mapping) else read_references(urls.normalize(original), self._targets)
            if not (found and found.folder):
                return None
            url = original
            options = self._targets.options
            size = found.document["record_size"]
        load(document, storage_options=self._data.options).to_parquet(url, record_size=size, storage_options=options)
        if is_parquet(original):
            return type(original)(original.root, fs=original.fs, engine=original.engine)
        return document
