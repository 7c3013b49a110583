"""From whatever a user passes as sources to an intake."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Union

from virtualref.api.references import References
from virtualref.api.trust import Access
from virtualref.concat.append.arrival import Incoming
from virtualref.concat.append.run import Intake
from virtualref.concat.settings import CombineOptions, Settings, parse_names
from virtualref.concat.table import FileTable
from virtualref.errors import CombineError, UsageError, VirtualRefError
from virtualref.formats.discovery import names_references
from virtualref.kerchunk.imported import Imported
from virtualref.kerchunk.slabs import varying_dims
from virtualref.model.stored import Scan
from virtualref.storage import Options, Storage, urls

Source = Union[str, "os.PathLike[str]", References, Mapping[str, Any]]
Sources = Source | Iterable[Source]


class SourceList(list[Source]):
    """The sources of one call. It keeps the references that were opened for their settings, so none is read twice."""

    def __init__(self, sources: Iterable[Source]) -> None:
        super().__init__(sources)
        self.storage = Storage()
        self._opened: dict[str | int, References] = {}

    def open(self, which: str | int, *, keep: bool = False) -> References:
        """References by their URL, or by their position in the list."""
        from virtualref.api.loading import import_dict, load

        source = which if isinstance(which, str) else self[which]
        if isinstance(source, References):
            return source
        if which in self._opened:
            return self._opened[which]
        if isinstance(source, Mapping):
            found = import_dict(source, Access(_name(which), None, {}), self.storage)
        else:
            found = load(source, storage_options=self.storage.options)
        return self._opened.setdefault(which, found) if keep else found

    def first_references(self) -> References | None:
        """The first references that come as a dict or by name, if they can be opened. The intake says why not."""
        for number, source in enumerate(self):
            with suppress(VirtualRefError, OSError):
                if isinstance(source, Mapping):
                    return self.open(number, keep=True)
                if not isinstance(source, References) and names_references(url := urls.normalize(source)):
                    matches = self.storage.glob(url) if self.storage.is_pattern(url) else [url]
                    return self.open(next(iter(matches), url), keep=True)
        return None


def source_list(sources: Sources) -> SourceList:
    from virtualref.api.catalog import Catalog

    if isinstance(sources, str | os.PathLike | References | Mapping | Catalog):
        sources = [sources]
    if not isinstance(sources, Iterable):
        raise UsageError(f"sources must be a glob, a folder, paths, References or Kerchunk dicts, not {sources!r}")
    return SourceList(source.load() if isinstance(source, Catalog) else source for source in sources)


def make_intake(sources: SourceList, storage: Storage, **options: Any) -> Intake:
    sources.storage = storage
    provider: Callable[[str | int], _Provider] = partial(_Provider, sources)
    items = [
        provider(number) if isinstance(source, References | Mapping) else urls.normalize(source)
        for number, source in enumerate(sources)
    ]
    return Intake(items, storage, provider, **options)


def _name(which: str | int) -> str:
    return which if isinstance(which, str) else f"sources[{which}]"


@dataclass(frozen=True, eq=False)
class _Provider:
    """One set of references among the sources."""

    sources: SourceList
    which: str | int

    def __str__(self) -> str:
        return _name(self.which)

    def __call__(self, settings: Settings) -> Iterable[Incoming]:
        references = self.sources.open(self.which)
        if references.settings and (lost := set(references.settings.dims) - set(settings.dims)):
            raise CombineError(
                f"cannot add {self}, which is combined along {min(lost)!r}, to files combined along {settings.dim!r}. "
                f"Combine them all with dim={[*settings.dims, *sorted(lost)]}."
            )
        for dim, own in (
            zip(references.settings.dims, references.settings.rules, strict=True) if references.settings else ()
        ):
            if (rule := settings.rules[settings.dims.index(dim)]) not in (None, own):
                raise CombineError(
                    f"cannot add {self} with label={rule!r}: it was combined with label={own!r}, and keeps those "
                    "labels. Pass its files themselves."
                )
        return references._provide(settings)


def first_settings(sources: SourceList, given: CombineOptions) -> Settings:
    """The settings of a new archive. References among the sources bring theirs along, and their group."""
    opened = [source for source in (*sources, sources.first_references()) if isinstance(source, References)]
    inner = [found for references in opened if (found := _own_settings(references, given))]
    groups = {_group_of(references) for references in opened}
    group = groups.pop() if given.get("group") is None and len(groups) == 1 else given.get("group")
    settings = Settings.first({**given, "dim": given.get("dim") or (inner[0].dim if inner else None), "group": group})
    for other in inner:
        rules = dict(zip(other.dims, other.rules, strict=True))
        rules |= {
            dim: rule for dim, rule in zip(settings.dims, settings.rules, strict=True) if rule or dim not in rules
        }
        dims = parse_names(settings.dims + other.dims)
        lists: CombineOptions = {name: other[name] for name in ("expand", "identical", "ragged", "drop_variables")}  # type: ignore[assignment]
        if other.on_unsupported == "skip" and not given.get("on_unsupported"):
            lists["on_unsupported"] = "skip"
        functions = {**other.functions, **settings.functions}
        settings = replace(settings, dims=dims, rules=tuple(map(rules.get, dims)), functions=functions).updated(lists)
    return settings


def _group_of(references: References) -> str:
    content = references._content
    return content.group if isinstance(content, Scan) else (references.settings and references.settings.group) or ""


def storage_for(sources: SourceList, options: Options) -> Storage:
    """Without options of the call's own, references know how to reach their files."""
    known = (source._storage for source in sources if isinstance(source, References) and options is None)
    return next(known, Storage(options))


def _own_settings(references: References, given: CombineOptions) -> Settings | None:
    """Imported references show where they go from file to file. That counts unless `dim` names one of theirs."""
    content = references._content
    if not isinstance(content, Imported):
        return references.settings
    if any(dim in array.dims for dim in parse_names(given.get("dim")) for array in content.arrays.values()):
        return None
    return Settings.first({"dim": dims}) if (dims := varying_dims(content)) else None


def combined(
    table: FileTable | None, sources: Iterable[Source], storage: Storage, given: CombineOptions, **options: Any
) -> References:
    """An archive, or a new one, with all the sources. Raises the first refusal."""
    listed = SourceList(sources)
    if table is None and not listed:
        raise UsageError("there is nothing to combine: the list of sources is empty")
    intake = make_intake(listed, storage, **options)
    table, result = intake.apply(FileTable(first_settings(listed, given)) if table is None else table, must_match=True)
    for error in result.rejected.values():
        raise error
    return References(table.compacted(), storage)
