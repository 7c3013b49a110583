"""How files differ from one to the next, and which of them would be refused."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import Any, NamedTuple

from virtualref.errors import redact
from virtualref.model.dimensions import is_index
from virtualref.model.semantic_attrs import differing_attrs, format_attr
from virtualref.model.stored import Attrs, Scan, StoredArray
from virtualref.read import Reader
from virtualref.table.keywords import CombineOptions
from virtualref.update.rejections import by_cause, for_all


class FileDifference(NamedTuple):
    """One aspect in which a file differs from the file before it."""

    url: str
    variable: str  # "" for the file as a whole
    aspect: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.variable + ': ' if self.variable else ''}{self.aspect} {self.before} -> {self.after}"


@dataclass(frozen=True, slots=True)
class Drift:
    """The result of `diff`. It prints as a report, and is true if anything changes or would be refused.

    Attributes
    ----------
    files
        The URLs in the order compared.
    dim
        The dimension or dimensions along which combining was tried.
    changes
        Each with `url`, `variable`, `aspect`, `before` and `after`. For an attribute, `aspect` is its name, and
        `variable` may be a subgroup.
    refused
        By URL, the error that combining would give.
    """

    files: list[str]
    dim: str | list[str]
    changes: list[FileDifference]
    refused: dict[str, str]

    def __bool__(self) -> bool:
        return bool(self.changes or self.refused)

    def to_dict(self) -> dict[str, Any]:
        changes = [change._asdict() | {"url": redact(change.url)} for change in self.changes]
        refused = {redact(url): reason for url, reason in self.refused.items()}
        return {"files": list(map(redact, self.files)), "dim": self.dim, "changes": changes, "refused": refused}

    def __repr__(self) -> str:
        by_url: dict[str, list[str]] = {url: [] for url in [*self.files, *self.refused]}
        for change in self.changes:
            by_url[change.url].append(f"  {change}")
        for urls in by_cause(self.refused):
            by_url[urls[0]].append(indent(f"would be refused: {for_all(self.refused[urls[0]], urls)}", "  "))
        lines = [line for url, notes in by_url.items() if notes for line in (redact(url), *notes)]
        changing = len({change.url for change in self.changes})
        verdict = f"{len(self.refused)} cannot be combined" if self.refused else "all combine"
        summary = f"layout or attributes change at {changing}" if changing else "no change of layout or attributes"
        return "\n".join([*lines, f"{len(by_url)} files: {summary}; {verdict} along {self.dim!r}."])


def guess_settings(scan: Scan, given: CombineOptions) -> CombineOptions:
    """Without `dim`: "release" if the file knows it, else its time dimension, else one file after another."""
    names = {*scan.groups[""], *(name for path, array in scan.arrays.items() for name in (path, *array.dims))}
    if given.get("dim") or given.get("label") or "release" in names:
        return given
    for path, array in scan.arrays.items():
        if is_index(path, array) and array.layout.encoding.is_time:
            return {**given, "dim": array.dims[0]}
    return {**given, "dim": "time"} if "time" in names else {**given, "label": "index"}


def changes_between(scans: Sequence[Scan], dims: Sequence[str], reader: Reader) -> Iterator[FileDifference]:
    previous: Mapping[str, dict[str, str]] = {}
    earlier: Mapping[str, Attrs] = {}
    for scan in scans:
        described = {path: _describe(scan, path, array, dims, reader) for path, array in scan.arrays.items()}
        described[""] = {"format": scan.source.format}
        for path in dict.fromkeys([*described, *(previous or ())]) if previous else ():
            before = previous.get(path)
            after = described.get(path)
            if before is None or after is None:
                before, after = ({"variable": "absent" if one is None else "present"} for one in (before, after))
            for aspect in (aspect for aspect in after if before.get(aspect, after[aspect]) != after[aspect]):
                yield FileDifference(scan.source.url, path, aspect, before[aspect], after[aspect])
        attrs = {path: array.attrs for path, array in scan.arrays.items()} | {p: a for p, a in scan.groups.items() if p}
        for path in (path for path in attrs if path in earlier):
            for name in differing_attrs(attrs[path], earlier[path], with_ranges=True):
                if name != "units" or path not in scan.arrays:  # those are an aspect of the layout
                    values = (format_attr(one[path].get(name)) for one in (earlier, attrs))
                    yield FileDifference(scan.source.url, path, name, *values)
        previous = described
        earlier = attrs


def _describe(scan: Scan, path: str, array: StoredArray, dims: Sequence[str], reader: Reader) -> dict[str, str]:
    aspects = array.layout.describe()
    if array.table.is_inline:  # inline, so how it was stored no longer matters
        del aspects["chunks"], aspects["filters"]
    sizes = sorted((dim, size) for dim, size in zip(array.kept_dims, array.kept_shape, strict=True) if dim not in dims)
    aspects |= {"dims": str(array.kept_dims), "lengths": ", ".join(f"{dim}={size}" for dim, size in sizes)}
    if "units" not in array.layout.encoding.attrs:
        aspects["units"] = repr(array.attrs["units"]) if "units" in array.attrs else "none"
    is_axis = is_index(path, array) and array.dims[0] not in dims
    if is_axis and array.shape[0] > 1 and array.layout.dtype.kind in "iuf":
        first, last = reader.read_stored(scan.source, array)[[0, -1]]
        aspects["direction"] = "ascending" if first < last else "descending"
    return aspects
