"""Not exporting references that are already out of date."""

from contextlib import suppress

from virtualref.errors import StaleSourceError
from virtualref.export.manifest.choice import Export
from virtualref.model.source import Source, Stamp
from virtualref.read import Reader
from virtualref.storage import urls


def check_fresh(export: Export, reader: Reader) -> dict[Source, Stamp]:
    """Raise StaleSourceError if a local source has changed. Gives each one's stamp, which is new after a `touch`.

    Remote sources are not asked, and absent ones pass: references may be written for a reader somewhere else.
    """
    stamps = {}
    for source in dict.fromkeys(source for plan in export.plans.values() for source in plan.sources):
        stamps[source] = source.stamp
        try:
            with suppress(OSError):
                stamps[source] = reader.current_stamp(source) if urls.is_local(source.url) else source.stamp
        except StaleSourceError as error:
            raise StaleSourceError(f"cannot export: {error}") from error
    return stamps
