"""Not exporting references that are already out of date."""

from virtualref.errors import ScanError, StaleSourceError
from virtualref.export.choice import Export
from virtualref.model.source import Source, Stamp
from virtualref.scanners import Recheck
from virtualref.storage import Storage, urls


def check_fresh(export: Export, storage: Storage) -> dict[Source, Stamp]:
    """Raise StaleSourceError if a local file has changed. Gives the new stamps of those that were only touched.

    Remote files are not asked, and absent ones pass: references may be written for a reader somewhere else.
    """
    sources = {source for plan in export.plans.values() for source in plan.sources if urls.is_local(source.url)}
    stamps, restamped = storage.stamps({source.url for source in sources}), {}
    for source in sorted(sources, key=lambda source: source.url):
        found = stamps[source.url]
        if isinstance(found, OSError) or found == source.stamp:
            continue
        try:
            stamp = (
                Recheck(storage)(source) if source.stamp.token else found if found.size == source.stamp.size else None
            )
        except ScanError:
            stamp = None
        if stamp is None:
            raise StaleSourceError(
                f"cannot export: {source.url} has changed since it was scanned. "
                "Append it again to take its new contents, or restore the old file."
            )
        restamped[source] = stamp
    return restamped
