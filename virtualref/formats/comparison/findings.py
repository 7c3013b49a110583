"""What a comparison of some references with one file has found so far."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from virtualref.formats.comparison import decoding
from virtualref.formats.comparison.chunks import ReferencedArray
from virtualref.formats.comparison.discrepancy import CHUNKS, Discrepancy, DiscrepancyKind
from virtualref.formats.comparison.positions import FilePositions
from virtualref.model.layout import PACKING
from virtualref.model.source import parse_format
from virtualref.model.stored import Attrs, Scan, ancestors, join_path, split_path


class Findings:
    """The results of comparing some references with one file.

    Here an array is one that the references have, and a dataset is one that the scan of the file has.

    Attributes
    ----------
    scan
        The scan of the file.
    referenced
        The arrays, by their paths in the references.
    differences
        All the discrepancies.
    datasets
        By an array's path, the path of the dataset that it stands for.
    partial
        The arrays that take only a part of their dataset, or take it in another order, if the references describe this
        file alone.
    keys
        By an array's path, the keys of the dataset that its chunks lie in.
    positions
        The positions along each dimension that the file supplies.
    group
        The group of the file that the references describe, if they describe only that one and do not say so.
    """

    def __init__(self, arrays: Sequence[ReferencedArray], scan: Scan) -> None:
        self.scan = scan
        self.referenced = {array.path: array.stored for array in arrays}
        self.differences: list[Discrepancy] = []
        self.datasets: dict[str, str] = {}
        self.partial: set[str] = set()
        self.keys: dict[str, tuple[str, ...]] = {}
        self.positions = FilePositions()
        self.group = ""

    @property
    def global_attrs(self) -> Attrs:
        """The attributes of the group of the file that is the root of the references."""
        return self.scan.groups.get(self.group, {})

    def namesake(self, path: str) -> str | None:
        """Return the path of the dataset that has an array's name, in its group or in one above it, or else None."""
        path = join_path(self.group, path)
        name = split_path(path)[1]
        candidates = (join_path(group, name) for group in ancestors(path))
        return next((candidate for candidate in candidates if candidate in self.scan.arrays), None)

    def note(self, kind: DiscrepancyKind, path: str, text: str, aspect: str = "", **details: Any) -> None:
        """Record a discrepancy in the array at `path`. `text` follows the array's name, and `details` are fields."""
        self.differences.append(Discrepancy(kind, path, f"{path!r} {text}", aspect, **details))

    def note_missing_chunks(self, path: str) -> None:
        """Record that the file has chunks of an array that the references do not have."""
        self.note(DiscrepancyKind.MOVED, path, "has chunks in the file that the references lack", CHUNKS)

    def note_decoding(self, path: str, aspect: str, in_references: Any, in_file: Any) -> None:
        """Record that an array and its dataset differ in an attribute, or in how they are stored, as `aspect` says."""
        text = f"has the {aspect} {format_value(in_file)} in the file"
        text += f" but {format_value(in_references)} in the references"
        file_encoding = self.scan.arrays[self.datasets[path]].layout.encoding
        is_about_times = aspect in decoding.TIMES
        file_has_times = is_about_times and decoding.are_times(np.zeros(1), file_encoding.without(PACKING))
        adds_times = is_about_times and self.referenced[path].layout.encoding.is_time
        self.note(
            DiscrepancyKind.DECODING,
            path,
            text,
            aspect,
            in_file=in_file,
            contradicts_times=file_has_times,
            only_adds=not file_has_times and (in_file is None or adds_times),
        )


def is_of_a_plugin(scan: Scan) -> bool:
    """Return whether a plug-in, such as that for GRIB, made a scan. Other programs may see its file differently."""
    return parse_format(scan.source.format).version is not None


def format_value(value: Any) -> str:
    """Return a result of `decoding.plain_value` as text for a message. A single number is shown without brackets."""
    is_single = isinstance(value, tuple) and len(value) == 1
    return repr(value[0] if is_single else value)
