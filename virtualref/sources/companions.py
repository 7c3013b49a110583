"""Recognising companion files, which lie beside data files and hold no data themselves, such as GRIB indexes."""

from collections.abc import Collection

from virtualref.formats.traits import BUILT_IN_TRAITS, installed_plugin_traits

BUILT_IN_COMPANIONS = tuple(ending for traits in BUILT_IN_TRAITS.values() for ending in traits.companions)


def find_companions(listed: Collection[str], name: str) -> list[str]:
    """Return the URLs of companion files among those that a glob or a folder has given.

    `name` is the glob or the folder. If it has a companion's ending itself, the user wants such files.
    """
    if name.lower().endswith(BUILT_IN_COMPANIONS):
        return []
    extension = _common_extension(listed)
    if extension and not any(ending.endswith(extension.lower()) for ending in BUILT_IN_COMPANIONS):
        return []  # this is the usual listing, and it may have a million URLs
    built_in = {url for url in listed if url.lower().endswith(BUILT_IN_COMPANIONS)}
    others = [url for url in listed if url not in built_in] if built_in else listed
    return [*built_in, *_companions_of_plugins(others)]


def _companions_of_plugins(listed: Collection[str]) -> list[str]:
    """Return the URLs that have an ending that a plug-in declares, and that are named after another of the URLs.

    The ending alone is not enough, because it may be one that data files of another format have. "a.hdr" and
    "a.rain.hdr" are both named after "a.rain".
    """
    if len(listed) < 2 or _common_extension(listed):  # then no plug-in has to be imported
        return []
    endings = tuple(ending for traits in installed_plugin_traits() for ending in traits.companions)
    if not endings:
        return []
    candidates = {url for url in listed if url.lower().endswith(endings)}
    data_names = {url for url in listed if url not in candidates}
    data_names |= {url.rpartition(".")[0] for url in data_names}
    companions = []
    for url in candidates:
        if any(url.lower().endswith(ending) and url[: -len(ending)] in data_names for ending in endings):
            companions.append(url)
    return companions


def _common_extension(listed: Collection[str]) -> str:
    """Return the extension that all the URLs end in, with its dot, or "" if they differ."""
    extension = "." + next(iter(listed), "").rpartition(".")[2]
    return extension if all(url.endswith(extension) for url in listed) else ""
