"""From whatever a user passes as sources to an intake."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Union

from virtualref.combine.archive import Archive
from virtualref.combine.intake import Intake, Provider
from virtualref.combine.settings import Given, Settings, parse_names
from virtualref.errors import CombineError, UsageError
from virtualref.references.references import References
from virtualref.storage import Storage, urls

Source = Union[str, "os.PathLike[str]", References, Mapping[str, Any]]
Sources = Source | Iterable[Source]


def source_list(sources: Sources) -> list[Source]:
    if isinstance(sources, str | os.PathLike | References | Mapping):
        return [sources]
    if not isinstance(sources, Iterable):
        raise UsageError(f"sources must be a glob, a folder, paths, References or Kerchunk dicts, not {sources!r}")
    return list(sources)


def make_intake(sources: list[Source], storage: Storage, **options: Any) -> Intake:
    items = [
        _provider(source, storage) if isinstance(source, References | Mapping) else urls.normalize(source)
        for source in sources
    ]
    return Intake(items, storage, partial(_provider, storage=storage), **options)


def _provider(source: Source, storage: Storage) -> Provider:
    from virtualref.references.loading import load

    references = source if isinstance(source, References) else load(source, storage_options=storage.options)
    if references.settings is None:
        return references._provide
    return partial(_provide_combined, references)


def _provide_combined(references: References, settings: Settings) -> Any:
    assert references.settings is not None
    if lost := set(references.settings.dims) - set(settings.dims):
        raise CombineError(
            f"cannot add references that are combined along {min(lost)!r} to files combined along {settings.dim!r}. "
            f"Combine them all with dim={[*settings.dims, *sorted(lost)]}."
        )
    return references._provide(settings)


def first_settings(sources: list[Source], given: Given) -> Settings:
    """The settings of a new archive. Combined references among the sources bring theirs along."""
    inner = [source.settings for source in sources if isinstance(source, References) and source.settings]
    settings = Settings.first({**given, "dim": given.get("dim") or (inner[0].dim if inner else None)})
    for other in inner:
        rules = dict(zip(other.dims, other.rules, strict=True))
        rules |= {
            dim: rule for dim, rule in zip(settings.dims, settings.rules, strict=True) if rule or dim not in rules
        }
        dims = parse_names(settings.dims + other.dims)
        lists: Given = {name: other[name] for name in ("expand", "identical", "ragged", "drop_variables")}  # type: ignore[assignment]
        functions = {**other.functions, **settings.functions}
        settings = replace(settings, dims=dims, rules=tuple(map(rules.get, dims)), functions=functions).updated(lists)
    return settings


def combined(
    archive: Archive | None, sources: list[Source], storage: Storage, given: Given, **options: Any
) -> References:
    """An archive, or a new one, with all the sources. Raises the first refusal."""
    if archive is None and not sources:
        raise UsageError("there is nothing to combine: the list of sources is empty")
    archive = Archive(first_settings(sources, given)) if archive is None else archive
    archive, result = make_intake(sources, storage, **options).apply(archive, must_match=True)
    for error in result.rejected.values():
        raise error
    return References(archive.compacted(), storage)
