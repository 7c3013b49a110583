"""Keeping the places of the sources, and the secrets in URLs, out of the attributes that are served.

Tools such as NCO and CDO write their whole command line into `history`.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from virtualref.errors import redact_recognised
from virtualref.model.stored import Attrs
from virtualref.model.virtual import Group
from virtualref.storage import urls

HIDDEN = "***"
# Where a URL or an absolute path begins. CDO puts a path after a comma, and compilers after an option's letter.
_START = re.compile(r"\b(?!file:)[a-z][a-z0-9]*://|(?:(?<![\w./)])|(?<=file://)|(?<=\s-\w))/(?=[^\s/])")
_REST_OF_PATH = re.compile(r"""[^\s"',;<>()]*""")


def without_locations(root: Group, list_folders: Callable[[], Iterable[str]]) -> Group:
    """Return the dataset with `HIDDEN` in its attributes for each path or URL that lies in one of some folders.

    `list_folders` is called only if an attribute has a path or a URL, since there may be a million sources.
    """
    return _Censor(root, list_folders).group(root)


def folders_of(sources: Iterable[str]) -> set[str]:
    """Return the folders that hold some sources or the archives that they are in, also with links resolved."""
    folders = set()
    for url in sources:
        if not url.startswith("/"):
            url = urls.without_query(urls.links(url)[-1]).removeprefix("file://")
        folder = url.rpartition("/")[0]
        folders.add(url if not folder or folder.endswith(":/") else folder)  # it may lie in the root, or be a host
    return folders | {os.path.realpath(folder) for folder in folders if folder.startswith("/")}


class _Censor:
    def __init__(self, root: Group, list_folders: Callable[[], Iterable[str]]) -> None:
        self._list_folders = list_folders
        # CF attributes such as `coordinates` may name a variable by its absolute path in the dataset.
        self._variables = {f"/{path}" for path in root.all_arrays()}

    @cached_property
    def _folders(self) -> set[str]:
        return set(self._list_folders())

    @cached_property
    def _folder_lengths(self) -> list[int]:
        return sorted(set(map(len, self._folders)), reverse=True)

    def group(self, group: Group) -> Group:
        arrays = {name: replace(array, attrs=self._attrs(array.attrs)) for name, array in group.arrays.items()}
        groups = {name: self.group(child) for name, child in group.groups.items()}
        return replace(group, arrays=arrays, attrs=self._attrs(group.attrs), groups=groups)

    def _attrs(self, attrs: Attrs) -> Attrs:
        return {name: self._value(value) for name, value in attrs.items()}

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, bytes):
            return self._text(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if isinstance(value, dict):
            return self._attrs(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "SU":
            return np.array(self._value(value.tolist()), value.dtype.kind)
        return value

    def _text(self, text: str) -> str:
        parts = []
        copied = 0
        for match in _START.finditer(text):
            start = match.start()
            if start < copied:
                continue
            stop = self._end_of_location(text, start)
            if stop is not None and text[start:stop] not in self._variables:
                parts += [text[copied:start], HIDDEN]
                copied = stop
        text = "".join([*parts, text[copied:]])
        return redact_recognised(text) if "://" in text else text

    def _end_of_location(self, text: str, start: int) -> int | None:
        """Return where the path at `start` ends, if it is one of the folders or lies in one."""
        for length in self._folder_lengths:
            stop = start + length
            if text[start:stop] not in self._folders or not (rest := _REST_OF_PATH.match(text, stop)):
                continue
            if rest[0].startswith("/"):
                return rest.end()
            if not rest[0].strip(".:"):  # it is the folder itself, perhaps at the end of a sentence
                return stop
        return None
