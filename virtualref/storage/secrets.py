"""Finding the URLs that no catalog and no export may store, because they hold a secret."""

from collections.abc import Iterable

from virtualref.errors import redact
from virtualref.storage import urls
from virtualref.storage.access import Storage


def find_secrets(many: Iterable[str], storage: Storage) -> dict[str, str]:
    """Return, for each of the URLs that holds a secret, the form in which a message may show it."""
    return {url: redact(url) for url in many if urls.holds_secret(url)}
