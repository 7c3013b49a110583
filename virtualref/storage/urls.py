"""URLs as text: one spelling for each, and rules about prefixes."""

import os
import re
import uuid
import zlib
from collections.abc import Iterable, Mapping
from glob import has_magic
from urllib.parse import quote, unquote, unquote_to_bytes

from virtualref.errors import USER_INFO, UsageError, redact
from virtualref.storage.globs import literal_start

PathLike = str | os.PathLike[str]
_SCHEME = re.compile(r"([A-Za-z][\w+.-]+)(://|::(?=.*://))")
_USER_INFO = re.compile(rf"(?i)(?<=://)[^/]*:[^/]*@|(?:(?<=http://)|(?<=https://))[^/?#]*@|{USER_INFO.pattern}")
_SYNONYMS = {"s3a": "s3", "gcs": "gs"}
_BETWEEN_LINKS = re.compile(r"::(?![0-9a-fA-F:.]*\])")  # but not within an IPv6 address
AZURE = ("abfs", "abfss", "az")
_VERSIONS = {
    "s3": r"\?versionId=.+",
    "gs": r"(#|\?generation=)[0-9]+",
    **dict.fromkeys(AZURE, r"\?versionid=.+"),
}
CACHES = ("simplecache", "filecache", "blockcache", "cached")
TEMPORARY = re.compile(r"\.[0-9a-f]{32}\.tmp")  # the name of what a killed writer leaves
SECRET_ADVICE = (
    'Give the URL without it, and pass it in storage_options, as {"http": {"params": {"NAME": "SECRET"}}} or among '
    'the "headers"; for a URL with https, write "https" there, so that it is never sent in clear. For an object that '
    "is signed by itself, use its store's own URL and credentials."
)
HOSTS = ("ftp", "sftp", "ssh", "smb")  # fsspec makes a filesystem for each host, and leaves that out of the path


def protocol(url: str) -> str:
    """The first protocol in `url`; "file" for a plain path."""
    match = url[:1] != "/" and _SCHEME.match(url)
    return match[1].lower() if match else "file"


def is_local(url: str) -> bool:
    return protocol(url) == "file"


def is_http(url: str) -> bool:
    return protocol(url) in ("http", "https")


def is_chained(url: str) -> bool:
    return not is_local(url) and "::" in re.sub(r"(?<=://)\[[0-9a-fA-F:]+\]", "", url)


def links(url: str) -> list[str]:
    """The parts of a chained URL, outermost first.

    >>> links("zip://a.nc::simplecache::http://[::1]/a.zip")
    ['zip://a.nc', 'simplecache', 'http://[::1]/a.zip']
    """
    return _BETWEEN_LINKS.split(url) if is_chained(url) else [url]


def _own_link(url: str) -> tuple[str, str, str]:
    """The link that holds the file's own path, with the text before and after it."""
    if not is_chained(url):
        return "", url, ""
    parts = links(url)
    own = next(i for i, part in enumerate(parts) if "://" in part and not _is_cache(part))
    return "::".join([*parts[:own], ""]), parts[own], "::".join(["", *parts[own + 1 :]])


def _is_cache(link: str) -> bool:
    return link.removesuffix("://") in CACHES


def without_caches(url: str) -> str:
    """The URL of the same bytes, for a reader that keeps no copy."""
    return normalize("::".join(link for link in links(url) if not _is_cache(link))) if is_chained(url) else url


def _without_version(link: str) -> str:
    pattern = _VERSIONS.get(protocol(link))
    return re.sub(f"{pattern}$", "", link) if pattern else link


def names_version(url: str) -> bool:
    """Whether `url` is that of one version of an object, as `s3://bucket/a.nc?versionId=3` is."""
    return any(_without_version(link) != link for link in links(url))


def _split_query(link: str) -> tuple[str, str]:
    """The path, and the query or the version. Elsewhere than on HTTP, a question mark may be part of a name."""
    path = link.partition("?")[0] if is_http(link) else _without_version(link)
    return path, link[len(path) :]


def without_query(url: str) -> str:
    return "::".join(_split_query(link)[0] for link in links(url))


def split_pattern(url: str) -> tuple[str, str, str]:
    """A glob's folder, with its slash; the pattern below that; and the query or the further links."""
    before, own, after = _own_link(url)
    path, query = _split_query(own)
    start = len(origin(own)) if is_http(own) or protocol(own) in HOSTS else 0
    cut = path.rfind("/", 0, start + len(literal_start(path[start:]))) + 1
    return before + path[:cut], path[cut:], query + after


def wildcards(url: str) -> set[str]:
    """Those that are in the paths of `url`. On HTTP, "[" is taken for a part of an IPv6 address or of a name."""
    if not has_magic(url):
        return set()
    marks = ((link, "*" if is_http(link) else "*?[") for link in links(url))
    return {mark for link, some in marks for mark in some if mark in _split_query(link)[0]}


def decoded(url: str, name: str) -> str:
    """A name that is spelled as in `url`, as text."""
    return unquote(name) if is_http(_own_link(url)[1]) else name


def is_remote(url: str) -> bool:
    """Whether `url` leads out of this machine."""
    return protocol(links(url)[-1]) not in ("file", "memory")


def normalize(url: PathLike) -> str:
    """The spelling that is stored: a local file is its absolute path, with links left as they are."""
    if not isinstance(url, str | os.PathLike):
        raise UsageError(f"expected a path or a URL, not {type(url).__name__}")
    text = os.fspath(url)
    scheme = protocol(text)
    if scheme in ("file", "local"):
        return _absolute(text if text[:1] == "/" else os.path.expanduser(re.sub(r"(?i)^(file|local)://", "", text)))
    if match := _USER_INFO.search(text):
        raise UsageError(
            f"{text.replace(match[0], '***@')} holds a password or a token, which references would store. "
            'Pass it in storage_options instead: as "username" and "password", or on HTTP among the "headers", '
            'as "Authorization".'
        )
    if is_chained(text):
        *head, last = links(text)
        return "::".join([*head, f"{'file://' if is_local(last) else ''}{normalize(last)}"])
    path = _without_fragment(text).split("://", 1)[1]
    return f"{_SYNONYMS.get(scheme, scheme)}://{path.lstrip('/') if scheme == 'memory' else path}".removesuffix("/")


def _without_fragment(link: str) -> str:
    """On HTTP a fragment is never sent, so it names no other file. It may hold a token, which no server could show."""
    return link.partition("#")[0] if "#" in link and is_http(link) else link


def _absolute(path: str) -> str:
    """After a link, ".." is the parent of its target, so it cannot be cancelled as text."""
    above, dots, below = f"{path}/".rpartition("/../")
    return os.path.abspath(os.path.join(os.path.realpath(above + dots), below.lstrip("/")) if dots else path)


def holds_secret(url: str) -> bool:
    return not url.startswith("/") and redact(url) != url


def join(url: str, key: str) -> str:
    """The URL of `key`, a relative path, inside the directory `url`."""
    if is_chained(url):
        before, own, after = _own_link(url)
        return before + join(own, key) + after
    if is_http(url):
        folder, mark, query = url.partition("?")
        return f"{folder.removesuffix('/')}/{quote(key, errors='surrogateescape')}{mark}{query}"
    return f"{url.removesuffix('/')}/{key}"


def temporary(folder: str, target: str = "") -> str:
    """Return a new name in a folder, for a file that will be given the name `target`."""
    return join(folder, f"{temporary_prefix(target)}{uuid.uuid4().hex[:24]}.tmp")


def temporary_prefix(target: str) -> str:
    """Return how the temporary files for one name begin, so that those of a killed writer can be found."""
    return f".{zlib.crc32(target.encode(errors='backslashreplace')):08x}"


def file_name(url: str) -> str:
    """The last part of the path."""
    path = _split_query(_own_link(url)[1])[0]
    return unquote(path.rsplit("/", 1)[-1]) if is_http(path) else re.split(r"[/\\]", path)[-1]


def is_under(url: str, prefix: str) -> bool:
    """Whether `url` is `prefix` or lies in it. Only whole path parts match: /data2 is not under /data."""
    return url == prefix or url.startswith(prefix.removesuffix("/") + "/")


def remap(url: str, prefixes: Mapping[str, str]) -> str:
    """`url` with the longest matching old prefix replaced by its new one. All are normalised.

    A prefix may also be one of what a chained URL wraps, such as a zip file.
    """
    old = max((prefix for prefix in prefixes if is_under(url, prefix)), key=len, default=None)
    if old is None:
        *outer, last = links(url)
        return normalize("::".join([*outer, remap(normalize(last), prefixes)])) if outer else url
    rest = url[len(old) :].removeprefix("/")
    if not rest:
        return prefixes[old]
    if is_http(url) and is_http(prefixes[old]):
        return f"{prefixes[old]}/{rest}"
    return join(prefixes[old], unquote(rest) if is_http(url) else rest)


def origin(url: str) -> str:
    """The bucket or host that `url` lies in."""
    scheme, path = links(url)[-1].split("://", 1)
    return f"{scheme}://{re.split(r'[/?#]', path)[0]}"


def server(url: str) -> str:
    """The host or the account that `url` names, where fsspec needs a filesystem for each. Otherwise empty."""
    if protocol(url := links(url)[-1]) in HOSTS:
        return origin(url).partition("://")[2].rpartition("@")[2]
    return origin(url).partition("@")[2].partition(".")[0] if protocol(url) in AZURE else ""


def has_spellings(url: str) -> bool:
    """Whether other URLs that `normalize` leaves apart may name the same file."""
    return protocol(links(url)[-1]) in ("http", "https", *AZURE, *HOSTS)


def canonical(url: str, on: str | None = None) -> str:
    """The same text for all spellings of a URL, to compare them by. With `on`, as if that were its `server`."""
    *outer, last = links(url)
    path, query = _split_query(_without_fragment(last))
    if is_http(last):
        path = "/".join(quote(unquote_to_bytes(os.fsencode(part)), safe="") for part in path.split("/"))
    elif protocol(last) in (*AZURE, *HOSTS):
        top = origin(last).partition("://")[2].partition("@")[0] if protocol(last) in AZURE else ""
        scheme = "abfs" if protocol(last) in AZURE else protocol(last).replace("ssh", "sftp")
        path = f"{scheme}://{top}@{server(last) if on is None else on}{path.removeprefix(origin(last))}"
    return "::".join([*outer, path + query])


def place(url: str) -> str:
    """Where a file, or the archive that it is in, lies on its `server`."""
    url = without_query(links(url)[-1])
    return os.path.realpath(url.removeprefix("file://")) if is_local(url) else canonical(url, "")


def _path_parts(url: str) -> list[str]:
    """As the most lenient client or server would split them: those drop tabs and newlines, and some unquote twice."""
    if "://" in url and (is_http(url) or is_chained(url)):
        return re.split(r"[/\\?#;:]", re.sub(r"[\t\r\n]", "", unquote(unquote(url))))
    return re.split(r"[/\\]", url)


def is_allowed(url: str, prefixes: Iterable[str]) -> bool:
    """Whether an untrusted `url` certainly lies under one of `prefixes`."""
    if ".." in _path_parts(url):
        return False
    if is_chained(url):  # each link can reach somewhere else, so only a reader who spells out the chain gets it
        return any(
            is_chained(prefix) and is_under(url, prefix) and url.count("::") == prefix.count("::")
            for prefix in prefixes
        )
    return any(is_under(url, prefix) for prefix in prefixes)
