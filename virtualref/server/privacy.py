"""Keeping the locations of the source files, and the secrets in URLs, out of the attributes that are served.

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
    """Return the dataset with `HIDDEN` in its attributes for each path or URL that lies in one of the given folders.

    `list_folders` is called only if an attribute has a path or a URL, since there may be a million sources.
    """
    return _Censor(root, list_folders).censor_group(root)


def folders_of(sources: Iterable[str]) -> set[str]:
    """Return the folders that hold some source files, or their archives, both as given and with links resolved."""
    folders = set()
    for url in sources:
        if not url.startswith("/"):
            url = urls.without_query(urls.links(url)[-1]).removeprefix("file://")
        folder = url.rpartition("/")[0]
        has_no_folder = not folder or folder.endswith(":/")  # it lies in the root, or is only a host
        folders.add(url if has_no_folder else folder)
    return folders | {os.path.realpath(folder) for folder in folders if folder.startswith("/")}


class _Censor:
    """Replaces the paths and URLs of source files in a dataset's attributes."""

    def __init__(self, root: Group, list_folders: Callable[[], Iterable[str]]) -> None:
        self._list_folders = list_folders
        # CF attributes such as `coordinates` may name a variable by its absolute path in the dataset.
        self._variables = {f"/{path}" for path in root.all_arrays()}

    @cached_property
    def _folders(self) -> set[str]:
        """The folders that must not be named."""
        return set(self._list_folders())

    @cached_property
    def _folder_lengths(self) -> list[int]:
        """The distinct lengths of those folders' paths, the longest first."""
        return sorted(set(map(len, self._folders)), reverse=True)

    def censor_group(self, group: Group) -> Group:
        """Return a group in which all attributes are censored, including those of its arrays and subgroups."""
        arrays = {name: replace(array, attrs=self._censor_attrs(array.attrs)) for name, array in group.arrays.items()}
        groups = {name: self.censor_group(child) for name, child in group.groups.items()}
        return replace(group, arrays=arrays, attrs=self._censor_attrs(group.attrs), groups=groups)

    def _censor_attrs(self, attrs: Attrs) -> Attrs:
        """Return attributes with each value censored."""
        return {name: self._censor_value(value) for name, value in attrs.items()}

    def _censor_value(self, value: Any) -> Any:
        """Return an attribute's value with all the text in it censored. Its type stays the same."""
        if isinstance(value, str):
            return self._censor_text(value)
        if isinstance(value, bytes):
            return self._censor_text(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if isinstance(value, list):
            return [self._censor_value(item) for item in value]
        if isinstance(value, dict):
            return self._censor_attrs(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "SU":
            return np.array(self._censor_value(value.tolist()), value.dtype.kind)
        return value

    def _censor_text(self, text: str) -> str:
        """Return a text with `HIDDEN` for each location of a source file, and without the secrets of other URLs."""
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
        """Return where the path that begins at `start` ends, or None unless it is one of the folders or lies in one."""
        for length in self._folder_lengths:
            stop = start + length
            if text[start:stop] not in self._folders:
                continue
            rest = _REST_OF_PATH.match(text, stop)
            if rest is None:
                continue
            if rest[0].startswith("/"):
                return rest.end()
            if not rest[0].strip(".:"):  # it is the folder itself, perhaps at the end of a sentence
                return stop
        return None
