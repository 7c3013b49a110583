"""Where loaded references may point. They name URLs, so foreign ones could read whatever the reader can."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, NamedTuple

from virtualref.errors import CatalogError
from virtualref.storage import urls


class Access(NamedTuple):
    origin: str  # of the references, for messages
    prefixes: tuple[str, ...] | None  # None where anything goes
    remap: Mapping[str, str]

    @classmethod
    def of(
        cls, url: str | None, allow: Iterable[urls.PathLike] | None, remap: Mapping[Any, urls.PathLike] | None
    ) -> "Access":
        """For references loaded from `url`, or given as a dict."""
        moved = {urls.normalize(old): urls.normalize(new) for old, new in (remap or {}).items()}
        own = [urls.origin(url)] if url is not None and urls.is_remote(url) else []
        if allow is None and not own:
            return cls(url or "the references", None, moved)
        allowed = map(urls.normalize, [allow] if isinstance(allow, str | PathLike) else allow or ())
        return cls(url or "the references", (*own, *allowed, *moved.values()), moved)

    def check(self, many: Iterable[str]) -> None:
        """Raise unless all these URLs, already remapped, may be read."""
        for url in many if self.prefixes is not None else ():
            is_inline = urls.protocol(url) == "data" and not urls.is_chained(url)  # it leads nowhere
            if not is_inline and not urls.is_allowed(url, self.prefixes or ()):
                folder = url.rpartition("/")[0]
                raise CatalogError(
                    f"{self.origin} points to {url}, which is outside {list(self.prefixes or ())}. If you trust these "
                    f"references, pass allow=[{folder!r}] (--allow) when you load them. To use them as a "
                    "source, pass what `virtualref.load` then returns. A URL with '..' in it is never allowed."
                )

    def locate(self, url: str) -> str:
        """From a URL in the references to the one to read, if it may be."""
        located = urls.remap(urls.normalize(url), self.remap)
        self.check([located])
        return located


def names_a_server(url: str) -> bool:
    """Tell whether a URL chooses the host that gets the storage options. For an object store, the options do."""
    return urls.protocol(urls.links(url)[-1]) in ("http", "https", *urls.HOSTS)
