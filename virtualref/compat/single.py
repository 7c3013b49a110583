"""`SingleHdf5ToZarr`."""

import io
import os
import threading
import warnings
from collections.abc import MutableMapping, Sequence
from functools import partial
from typing import Any, BinaryIO, cast

import h5py

from virtualref.api import References
from virtualref.api.dataset_sources import FileDatasetSource
from virtualref.compat.output import Refs, deliver, inlined
from virtualref.errors import UsageError, check_choice, redact
from virtualref.formats.format import ScanOptions
from virtualref.formats.scan import scan_file
from virtualref.kerchunk.evidence import document_of, evidence_in
from virtualref.model.source import Scope, Stamp
from virtualref.storage import Options, Storage, urls
from virtualref.storage.blocks import BlockFile
from virtualref.storage.transport import Buffer, Range
from virtualref.table.keywords import parse_group
from virtualref.zarr_spec.codecs import WHOLE_FILE


class SingleHdf5ToZarr:
    """References to one file, as `kerchunk.hdf.SingleHdf5ToZarr` makes them.

    Parameters
    ----------
    h5f
        A path or URL, an open binary file, or an h5py file or group.
    url
        What the references point to, if `h5f` is open. By default, the open file's own name.
    spec
        1, or 0 for the bare mapping of keys to references.
    inline_threshold
        Chunks of fewer bytes are put in the references themselves.
    storage_options
        Passed to fsspec.
    error
        What to do with a dataset that cannot be represented: ``"warn"`` and leave it out, ``"ignore"`` or ``"raise"``.
    vlen_encode
        ``"embed"`` or ``"encode"``. With both, the references hold the strings.
    out
        A mapping to fill, such as fsspec's ``LazyReferenceMapper``.
    unsupported_inline_threshold
        Cannot be honoured where it would apply, since such datasets go through the whole-file codec.
    """

    def __init__(
        self,
        h5f: urls.PathLike | BinaryIO | h5py.Group,
        url: urls.PathLike | None = None,
        spec: int = 1,
        inline_threshold: int = 500,
        storage_options: Options = None,
        error: str = "warn",
        vlen_encode: str = "embed",
        out: MutableMapping[str, Any] | None = None,
        unsupported_inline_threshold: int | None = None,
    ) -> None:
        check_choice("spec", spec, (0, 1))
        check_choice("error", error, ("warn", "ignore", "raise"))
        check_choice("vlen_encode", vlen_encode, ("embed", "encode"))
        self._url, self._storage = _locate(h5f, url, storage_options)
        self._group = parse_group(h5f.name) if isinstance(h5f, h5py.Group) else ""
        self.spec = spec
        self.inline = inline_threshold
        self.error = error
        self.out = out
        self.unsupported_inline_threshold = unsupported_inline_threshold

    def translate(self, preserve_linked_dsets: bool = False) -> Any:
        """The references. Datasets that links lead to within the file are always among them."""
        options = ScanOptions(Scope(self._group), "raise" if self.error == "raise" else "skip")
        references = References(FileDatasetSource(self._storage, scan_file(self._url, self._storage, options)))
        for path, reason in references.skipped.items() if self.error == "warn" else ():
            warnings.warn(f"{path!r} of {redact(self._url)} is left out, since {reason}", stacklevel=2)
        exported = references.to_dict(zarr_format=2)
        refs = inlined(exported["refs"], self.inline, self._storage)
        by_codec = [
            key.removesuffix("/.zarray") for key in refs if key.endswith("/.zarray") and WHOLE_FILE in refs[key]
        ]
        if self.unsupported_inline_threshold and by_codec:
            raise UsageError(
                f"unsupported_inline_threshold cannot be honoured: {by_codec[0]!r} of {self._url} is read through "
                "the whole-file codec, and is not inlined. Leave the option out."
            )
        result = deliver(document_of(_under(self._group, refs), evidence_in(exported)), self.out)
        return result["refs"] if self.spec == 0 and isinstance(result, dict) else result

    def close(self) -> None:
        """Does nothing, as no file is kept open."""


def _under(group: str, refs: Refs) -> Refs:
    """Kerchunk keeps the whole paths of a group's datasets, but gives its attributes to the root."""
    if not group:
        return refs
    names = group.split("/")
    parents = {"/".join([*names[:depth], ".zgroup"]): refs[".zgroup"] for depth in range(len(names))}
    return {**parents, ".zattrs": refs.get(".zattrs", "{}"), **{f"{group}/{key}": value for key, value in refs.items()}}


def _locate(h5f: Any, url: urls.PathLike | None, options: Options) -> tuple[str, Storage]:
    if isinstance(h5f, h5py.Group):
        return urls.normalize(url or h5f.file.filename), Storage(options)
    if not (hasattr(h5f, "read") and hasattr(h5f, "seek")):
        return urls.normalize(h5f), Storage(options)
    name = url or getattr(h5f, "full_name", None) or getattr(h5f, "name", None)
    if not isinstance(name, str | os.PathLike):
        raise UsageError("an open file without a name needs url=, which says what the references point to")
    return urls.normalize(name), _OpenFileStorage(urls.normalize(name), h5f, options)


class _OpenFileStorage(Storage):
    """Storage in which one URL is the caller's open file. It may have credentials that we lack, or be a local copy."""

    def __init__(self, url: str, file: BinaryIO, options: Options) -> None:
        super().__init__(options)
        self._url = url
        self._file = file
        self._lock = threading.Lock()
        file.seek(0, io.SEEK_END)
        self._stamp = Stamp(file.tell(), "open")

    def stamp(self, url: str) -> Stamp:
        return self._stamp if url == self._url else super().stamp(url)

    def open(self, url: str) -> tuple[BinaryIO, Stamp]:
        if url != self._url:
            return super().open(url)
        return cast(BinaryIO, BlockFile(partial(self.read_ranges, url), self._stamp)), self._stamp

    def open_sparingly(self, url: str, head: int) -> tuple[BinaryIO, Stamp]:
        return self.open(url)

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        if url != self._url:
            return super().read_ranges(url, ranges)
        buffers: list[Buffer] = []
        with self._lock:
            for start, stop in ranges:
                self._file.seek(start)
                buffers.append(self._file.read(max(min(stop, self._stamp.size) - start, 0)))
        return buffers, self._stamp
