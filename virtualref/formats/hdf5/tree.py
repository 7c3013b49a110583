"""Finding the groups and datasets of a file without ever leaving it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from h5py import h5, h5d, h5f, h5fd, h5g, h5l, h5o, h5p, h5t

from virtualref.formats.format import MAX_NESTING
from virtualref.formats.hdf5.superblock import check_openable
from virtualref.model.stored import join_path

HDF5_ERRORS = (OSError, RuntimeError, KeyError, TypeError, IndexError, OverflowError, MemoryError, NotImplementedError)
MAX_REVISITS = 10_000  # objects reached again by other paths: a few nested links can make billions
_MAX_SOFT_LINKS = 16  # HDF5's own limit for one path


class ExternalLink(Exception):
    """A path leads into another file."""

    def __init__(self, target: str) -> None:
        super().__init__(f"it is an external link to {target}")
        self.target = target


@dataclass(slots=True)
class HDF5Tree:
    groups: dict[str, h5g.GroupID] = field(default_factory=dict)
    datasets: dict[str, h5d.DatasetID] = field(default_factory=dict)
    external: dict[str, ExternalLink] = field(default_factory=dict)
    enums: list[tuple[str, h5t.TypeID]] = field(default_factory=list)  # the types that have names of their own


@contextmanager
def open_file(file: BinaryIO) -> Iterator[h5g.GroupID]:
    """The root group. Through a file object, HDF5 takes no lock and shares no state with other opens."""
    check_openable(file)
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fileobj_driver(h5fd.fileobj_driver, file)
    access.set_fclose_degree(h5f.CLOSE_STRONG)
    handle = h5f.open(repr(file).encode(errors="replace"), h5f.ACC_RDONLY, access)
    try:
        yield h5g.open(handle, b"/")
    finally:
        handle.close()


def resolve(root: h5g.GroupID, start: h5g.GroupID, path: bytes) -> Any:
    """The object at `path`, or None if there is none. Raises ExternalLink rather than follow one.

    HDF5 would follow an external link that lies on a soft link's path, so each step is taken here.
    """
    found = root if path.startswith(b"/") else start
    steps = path.split(b"/")
    soft_links = 0
    while steps:
        name = steps.pop(0)
        if name in (b"", b"."):
            continue
        if not isinstance(found, h5g.GroupID) or not found.links.exists(name):
            return None
        kind = found.links.get_info(name).type
        if kind == h5l.TYPE_HARD:
            found = h5o.open(found, name)
        elif kind != h5l.TYPE_SOFT:
            target = _text(found.links.get_val(name)[0]) if kind == h5l.TYPE_EXTERNAL else "an unknown place"
            raise ExternalLink(target)
        elif (soft_links := soft_links + 1) > _MAX_SOFT_LINKS:
            return None
        else:
            target = found.links.get_val(name)
            found = root if target.startswith(b"/") else found
            steps = target.split(b"/") + steps
    return found


def walk(root: h5g.GroupID) -> HDF5Tree:
    """Everything by each path that reaches it, except through a dangling link or back into an ancestor."""
    tree = HDF5Tree()
    seen = set()
    pending: list[tuple[str, h5g.GroupID, tuple[h5g.GroupID, ...]]] = [("", root, (root,))]
    while pending:
        path, group, ancestors = pending.pop()
        if len(ancestors) > MAX_NESTING:
            raise ValueError(f"its groups nest deeper than the limit of {MAX_NESTING}")
        tree.groups[path] = group
        children = []
        for name, is_hard in _links(group):
            child_path = join_path(path, _text(name))
            try:
                child = h5o.open(group, name) if is_hard else resolve(root, group, name)
            except ExternalLink as reason:
                tree.external[child_path] = reason.with_traceback(None)
                continue
            if isinstance(child, h5d.DatasetID):
                tree.datasets[child_path] = child
            elif isinstance(child, h5g.GroupID) and child not in ancestors:
                children.append((child_path, child, (*ancestors, child)))
            else:
                tree.enums += [(_text(name), child)] if isinstance(child, h5t.TypeEnumID) else []
                continue
            seen.add(child)
        pending += reversed(children)
        if len(tree.groups) + len(pending) + len(tree.datasets) - len(seen) > MAX_REVISITS:
            raise ValueError(f"its links reach the same objects more often than the limit of {MAX_REVISITS} times")
    return tree


def _links(group: h5g.GroupID) -> list[tuple[bytes, bool]]:
    """Each link's name and whether it is hard, in the order of creation where that is kept, as netCDF does."""
    links: list[tuple[int, bytes, bool]] = []

    def note(name: bytes, info: Any) -> None:
        links.append((info.corder if info.corder_valid else 0, name, info.type == h5l.TYPE_HARD))

    group.links.iterate(note, info=True, order=h5.ITER_NATIVE)
    return [(name, is_hard) for _, name, is_hard in sorted(links)]


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
