"""Limiting where loaded references may point.

References name URLs, so a stranger's references could otherwise read anything that the reader has access to.
"""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, NamedTuple

from virtualref.errors import CatalogError, Remedy, options
from virtualref.storage import urls


class Access(NamedTuple):
    """The places that some references may point to, and how their URLs are remapped.

    Attributes
    ----------
    origin
        What messages call the references.
    prefixes
        The URL prefixes that are allowed, or None if every URL is.
    remap
        The new prefix for each old one.
    """

    origin: str
    prefixes: tuple[str, ...] | None
    remap: Mapping[str, str]

    @classmethod
    def of(
        cls, url: str | None, allow: Iterable[urls.PathLike] | None, remap: Mapping[Any, urls.PathLike] | None
    ) -> "Access":
        """Return the rules for references that are loaded from `url`, or that are given as a dict if it is None.

        Local references may point anywhere unless `allow` is given. Remote ones are limited to their own bucket or
        host, the prefixes in `allow`, and the new prefixes in `remap`.
        """
        origin = url or "the references"
        new_prefixes = {urls.normalize(old): urls.normalize(new) for old, new in (remap or {}).items()}
        prefixes = [urls.origin(url)] if url is not None and urls.is_remote(url) else []
        if allow is None and not prefixes:
            return cls(origin, None, new_prefixes)
        if isinstance(allow, str | PathLike):
            allow = [allow]
        prefixes += map(urls.normalize, allow or ())
        prefixes += new_prefixes.values()
        return cls(origin, tuple(prefixes), new_prefixes)

    def check(self, remapped_urls: Iterable[str]) -> None:
        """Raise CatalogError unless all these URLs may be read."""
        if self.prefixes is None:
            return
        for url in remapped_urls:
            is_inline = urls.protocol(url) == "data" and not urls.is_chained(url)  # it leads nowhere
            if is_inline or urls.is_allowed(url, self.prefixes):
                continue
            allow_folder = options(allow=[url.rpartition("/")[0]])
            raise CatalogError(
                f"{self.origin} points to {url}, which is outside {list(self.prefixes)}.",
                code="untrusted-location",
                facts={"url": url, "catalog": self.origin},
                details=["A URL with '..' in it is never allowed."],
                remedies=[
                    Remedy("If you trust these references, pass ", allow_folder, " when you load them."),
                    Remedy("To use them as a source, pass what `virtualref.load` then returns."),
                ],
            )

    def locate(self, url: str) -> str:
        """Return the URL to read for a URL in the references. Raise CatalogError if it is not allowed."""
        located = urls.remap(urls.normalize(url), self.remap)
        self.check([located])
        return located


def names_a_server(url: str) -> bool:
    """Return whether a URL chooses the host that gets the storage options. For an object store, the options do."""
    return urls.protocol(urls.links(url)[-1]) in ("http", "https", *urls.HOSTS)
