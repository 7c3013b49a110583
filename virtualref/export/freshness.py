"""Not exporting references that are already out of date."""

from contextlib import suppress

from virtualref.errors import StaleSourceError
from virtualref.export.choice import Export
from virtualref.model.source import Source, Stamp
from virtualref.read import Reader
from virtualref.read.fetch import Restamped
from virtualref.storage import urls


def check_fresh(export: Export, reader: Reader) -> dict[Source, Stamp]:
    """Raise StaleSourceError if a local source has changed. Gives each one's stamp, which is new after a `touch`.

    Remote sources are not asked, and absent ones pass: references may be written for a reader somewhere else.
    """
    fetcher, stamps = reader._fetcher, {}
    for source in dict.fromkeys(source for plan in export.plans.values() for source in plan.sources):
        if urls.is_local(source.url):
            try:
                with suppress(OSError, Restamped):
                    fetcher.check(source, fetcher.stamp(source))
            except StaleSourceError as error:
                raise StaleSourceError(f"cannot export: {error}") from error
        stamps[source] = fetcher.stamp(source)
    return stamps
