"""Parsing Kerchunk's JSON: its two versions, its templates, and the forms that a reference can take."""

import base64
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from virtualref.errors import BadData, Unsupported, Wording, explain, remedies_of

COMPRESSIONS = {".json": None, ".json.gz": "gzip", ".json.zst": "zstd", ".json.zstd": "zstd"}
MAX_GENERATED = 5_000_000
_PLACEHOLDER = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)


class Malformed(BadData):
    """References are not valid. The cause names the key that is at fault."""

    code = "invalid-references"


@contextmanager
def blame_key(key: str) -> Iterator[None]:
    """Turn an error that bad data causes within the block into a Malformed that names `key`."""
    try:
        yield
    except Malformed:
        raise
    except Unsupported as error:
        cause = Wording(f"{key!r} cannot be represented, since ", explain(error))
        raise Malformed(cause, facts={"key": key}, remedies=remedies_of(error)) from error
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else explain(error)
        cause = Wording(f"{key!r} is malformed: ", reason)
        raise Malformed(cause, facts={"key": key}, remedies=remedies_of(error)) from error


def parse_json(data: bytes, name: str) -> Any:
    """Parse the bytes of a JSON file. They are decompressed first if the file's `name` has a suffix for that."""
    compression = next((kind for suffix, kind in COMPRESSIONS.items() if name.lower().endswith(suffix)), None)
    try:
        return json.loads(pa.input_stream(pa.py_buffer(data), compression=compression).read())
    except (ValueError, OSError, RecursionError) as error:
        raise Malformed(f"it is not JSON, or is cut short ({error})") from error


def flatten(document: Any) -> dict[str, Any]:
    """Convert references of version 0 or 1 to a new mapping from keys to references, with templates expanded."""
    if not isinstance(document, Mapping):
        raise Malformed(f"it holds a {type(document).__name__}, not a mapping of keys to references")
    if not isinstance(document, dict):  # fsspec's lazy mapper lists the keys of unwritten chunks too
        entries = ((key, document.get(key)) for key in document)
        written = {key: value for key, value in entries if _is_written(value)}
        return flatten(written)
    if "version" not in document:
        if isinstance(document.get("refs"), Mapping):
            raise Malformed("'version' is missing, and must be 1 where there is a 'refs'")
        return dict(document)
    if document["version"] != 1:
        raise Malformed(f"'version' is {document['version']!r}, and only 1 is known")
    return _flatten_version_1(document)


def _flatten_version_1(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the references of a version 1 document, together with those that its "gen" entries generate."""
    refs = document.get("refs", {})
    templates = document.get("templates") or {}
    for key, value in (("refs", refs), ("templates", templates)):
        if not isinstance(value, Mapping):
            raise Malformed(f"{key!r} is a {type(value).__name__}, not a mapping")
    flat = dict(refs) if isinstance(refs, dict) else flatten(refs)
    if templates:  # as in fsspec, braces are just text if there are no templates
        for key, value in flat.items():
            has_url = isinstance(value, list | tuple) and value and isinstance(value[0], str)
            if has_url and "{{" in value[0]:
                with blame_key(key):
                    flat[key] = [substitute(value[0], templates), *value[1:]]
    with blame_key("gen"):
        for generator in document.get("gen") or ():
            flat.update(_generate(generator, templates))
    return flat


def _is_written(reference: Any) -> bool:
    """Return whether a reference from fsspec's lazy mapper stands for a chunk that was written."""
    if isinstance(reference, list) and reference:
        return bool(reference[0] == reference[0])  # pandas 3 gives NaN for the URL of an unwritten chunk
    return reference is not None


def substitute(text: str, values: Mapping[str, Any]) -> str:
    """Replace each `{{name}}` in a text by its value.

    Kerchunk's format allows any Jinja expression between the braces. Anything but a plain name raises ValueError.

    >>> substitute("{{root}}/{{ name }}.nc", {"root": "s3://data", "name": "a"})
    's3://data/a.nc'
    """

    def value(match: re.Match[str]) -> str:
        """Return the value of one placeholder."""
        name = match[1].strip()
        if name not in values or "{{" in str(values[name]):
            raise ValueError(f"{match[0]} is not the name of a plain template, and expressions are never evaluated")
        return str(values[name])

    return _PLACEHOLDER.sub(value, text)


def _generate(generator: Mapping[str, Any], templates: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """Yield the key and the reference for each combination of the dimensions in one entry of "gen"."""
    axes: dict[str, list[Any] | range] = {}
    for name, axis in generator["dimensions"].items():
        if isinstance(axis, list):
            axes[name] = axis
        else:
            axes[name] = range(axis.get("start", 0), axis["stop"], axis.get("step", 1))
    count = math.prod(map(len, axes.values()))
    if count > MAX_GENERATED:
        raise ValueError(f"it makes {count} references, and the limit is {MAX_GENERATED}")
    byte_range = []
    if "offset" in generator or "length" in generator:
        byte_range = [str(generator["offset"]), str(generator["length"])]
    if not count:  # `product` would still copy the other axes, however long they are
        return
    for point in itertools.product(*axes.values()):
        values = {**templates, **dict(zip(axes, point, strict=True))}
        numbers = (int(substitute(text, values)) for text in byte_range)
        yield substitute(generator["key"], values), [substitute(generator["url"], values), *numbers]


def inline_bytes(value: Any) -> bytes:
    """Return the data of an inline reference. That is text, bytes or a zarr buffer, and may be in base64."""
    if isinstance(value, str):
        data = value.encode()
    elif isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
    elif hasattr(value, "as_numpy_array"):
        data = value.to_bytes()
    else:
        raise ValueError(f"{value!r:.80} is neither data, [url] nor [url, offset, length]")
    if not data.startswith(b"base64:"):
        return data
    encoded = b"".join(data.removeprefix(b"base64:").split())
    return base64.b64decode(encoded, validate=True)
