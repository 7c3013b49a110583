"""URLs as text: one spelling for each, and rules about prefixes."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

from virtualref.errors import UsageError, redact

PathLike = str | os.PathLike[str]
_SCHEME = re.compile(r"([A-Za-z][\w+.-]+)(://|::(?=.*://))")
_USER_INFO = re.compile(r"(?i)(?<=://)[^/]*:[^/]*@|(?:(?<=http://)|(?<=https://))[^/?#]*@")
_SYNONYMS = {"s3a": "s3", "gcs": "gs"}


def protocol(url: str) -> str:
    """The first protocol in `url`; "file" for a plain path."""
    match = _SCHEME.match(url)
    return match[1].lower() if match else "file"


def is_local(url: str) -> bool:
    return protocol(url) == "file"


def is_http(url: str) -> bool:
    return protocol(url) in ("http", "https")


def is_chained(url: str) -> bool:
    return not is_local(url) and "::" in re.sub(r"(?<=://)\[[0-9a-fA-F:]+\]", "", url)


def is_remote(url: str) -> bool:
    """Whether `url` leads out of this machine."""
    return protocol(url.rsplit("::", 1)[-1] if is_chained(url) else url) not in ("file", "memory")


def normalize(url: PathLike) -> str:
    """The spelling that is stored: a local file is its absolute path, with links left as they are."""
    if not isinstance(url, str | os.PathLike):
        raise UsageError(f"expected a path or a URL, not {type(url).__name__}")
    text = os.fspath(url)
    scheme = protocol(text)
    if scheme in ("file", "local"):
        return _absolute(os.path.expanduser(re.sub(r"(?i)^(file|local)://", "", text)))
    if match := _USER_INFO.search(text):
        raise UsageError(
            f"{text.replace(match[0], '***@')} holds a password or a token, which references would store. "
            "Pass it in storage_options instead."
        )
    if is_chained(text):
        head, last = text.rsplit("::", 1)
        return f"{head}::{'file://' if is_local(last) else ''}{normalize(last)}"
    path = text.split("://", 1)[1]
    return f"{_SYNONYMS.get(scheme, scheme)}://{path.lstrip('/') if scheme == 'memory' else path}".removesuffix("/")


def _absolute(path: str) -> str:
    """After a link, ".." is the parent of its target, so it cannot be cancelled as text."""
    above, dots, below = f"{path}/".rpartition("/../")
    return os.path.abspath(os.path.join(os.path.realpath(above + dots), below.lstrip("/")) if dots else path)


def holds_secret(url: str) -> bool:
    return redact(url) != url


def join(url: str, key: str) -> str:
    """The URL of `key`, a relative path, inside the directory `url`."""
    if is_chained(url):
        parts = url.split("::")
        first = next(i for i, part in enumerate(parts) if "://" in part)
        return "::".join([*parts[:first], join(parts[first], key), *parts[first + 1 :]])
    if is_http(url):
        folder, mark, query = url.partition("?")
        return f"{folder.removesuffix('/')}/{quote(key, errors='surrogateescape')}{mark}{query}"
    return f"{url.removesuffix('/')}/{key}"


def file_name(url: str) -> str:
    """The last part of the path."""
    if is_chained(url):
        url = next(part for part in url.split("::") if "://" in part)
    return unquote(url.split("?")[0].rsplit("/", 1)[-1]) if is_http(url) else re.split(r"[/\\]", url)[-1]


def is_under(url: str, prefix: str) -> bool:
    """Whether `url` is `prefix` or lies in it. Only whole path parts match: /data2 is not under /data."""
    return url == prefix or url.startswith(prefix.removesuffix("/") + "/")


def remap(url: str, prefixes: Mapping[str, str]) -> str:
    """`url` with the longest matching old prefix replaced by its new one. All are normalised."""
    old = max((prefix for prefix in prefixes if is_under(url, prefix)), key=len, default=None)
    if old is None:
        return url
    rest = url[len(old) :].removeprefix("/")
    if not rest:
        return prefixes[old]
    return f"{prefixes[old]}/{rest}" if is_http(url) and is_http(prefixes[old]) else _move(url, rest, prefixes[old])


def _move(url: str, rest: str, prefix: str) -> str:
    return join(prefix, unquote(rest) if is_http(url) else rest)


def origin(url: str) -> str:
    """The bucket or host that `url` lies in."""
    scheme, path = (url.rsplit("::", 1)[-1] if is_chained(url) else url).split("://", 1)
    return f"{scheme}://{re.split(r'[/?#]', path)[0]}"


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
