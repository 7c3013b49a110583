"""FTP (RFC 959 and 3659), through the ftplib client inside fsspec's filesystem.

fsspec lists a file's whole folder for each stamp, takes a folder that it may not list for empty, and any refusal for
absence. Without MLSD it has times only to the minute, or to the day.
"""

import errno
import ftplib
import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from virtualref.model.source import Stamp
from virtualref.storage.hosts import HostTransport
from virtualref.storage.remote import Entries
from virtualref.storage.retries import FinalError
from virtualref.storage.stamps import stamp_of
from virtualref.storage.transport import Range

_UNSUPPORTED = ("500", "502")


class FtpTransport(HostTransport):
    def look_up(self, fs: Any, path: str) -> Stamp | None:
        """The folder's listing serves where the server lacks SIZE or MDTM."""
        folder, name = posixpath.split(path)
        try:
            stamp = _stamp(fs.ftp, path)
            return stamp if stamp.token else _from_facts(_facts(fs.ftp, folder).get(name, {})) or stamp
        except ftplib.error_perm as refusal:
            with suppress(ftplib.error_perm):
                fs.ftp.cwd(path)
                return None
            if str(refusal).startswith(_UNSUPPORTED) and (listed := _from_facts(_facts(fs.ftp, folder).get(name, {}))):
                return listed
            raise _explained(fs.ftp, path, refusal) from refusal

    def read(self, url: str) -> bytes:
        return self.call(url, lambda fs, path: _retrieve(fs.ftp, path, 0, None))

    def fetch(self, fs: Any, path: str, ranges: Sequence[Range]) -> Iterable[bytes]:
        if (stamp := self.look_up(fs, path)) is None:
            raise IsADirectoryError(errno.EISDIR, "it is a directory")
        return [_retrieve(fs.ftp, path, start, stop - start) if start < stamp.size else b"" for start, stop in ranges]

    def listed(self, fs: Any, path: str, prefix: str, flat: bool) -> Entries:
        facts = {name: found for name, found in _facts(fs.ftp, path).items() if name.startswith(prefix)}
        return {name: _listed(fs.ftp, posixpath.join(path, name), found) for name, found in facts.items()}


def _stamp(ftp: ftplib.FTP, path: str) -> Stamp:
    ftp.voidcmd("TYPE I")
    size = ftp.size(path)
    modified = ""
    with suppress(ftplib.error_perm):
        modified = ftp.voidcmd(f"MDTM {path}")[4:].strip()
    return _stamp_at(size or 0, modified)


def _stamp_at(size: int, modified: str) -> Stamp:
    """The time is YYYYMMDDHHMMSS in UTC. Some servers add a fraction only in listings, so it is left out."""
    return stamp_of(size, {"mtime": f"{modified[:8]}T{modified[8:14]}"} if modified else {})


def _from_facts(facts: dict[str, str]) -> Stamp | None:
    is_file = facts.get("type", "").lower() == "file" and "size" in facts
    return _stamp_at(int(facts["size"]), facts.get("modify", "")) if is_file else None


def _listed(ftp: ftplib.FTP, path: str, facts: dict[str, str]) -> Stamp | None:
    with suppress(ftplib.error_perm):  # only a file has a size
        return None if facts.get("type", "").lower() == "dir" else _from_facts(facts) or _stamp(ftp, path)
    return None


def _facts(ftp: ftplib.FTP, folder: str) -> dict[str, dict[str, str]]:
    """The names in a folder, with what the listing says of each. Many servers list an absent folder as empty."""
    try:
        ftp.cwd(folder)
        try:
            found = {name: facts for name, facts in ftp.mlsd() if facts.get("type", "").lower() not in ("cdir", "pdir")}
        except ftplib.error_perm as refusal:
            if not str(refusal).startswith(_UNSUPPORTED):
                raise
            found = {name: {} for name in _names(ftp)}
    except UnicodeDecodeError as error:
        raise FinalError(
            f'a name in it is not {ftp.encoding}. Pass the option "encoding", such as "latin-1"'
        ) from error
    except ftplib.error_perm as refusal:
        with suppress(ftplib.error_perm):
            _stamp(ftp, folder)
            raise NotADirectoryError(errno.ENOTDIR, "it is a file") from None
        raise _explained(ftp, folder, refusal) from refusal
    return {name: facts for name, facts in found.items() if name not in (".", "..")}


def _names(ftp: ftplib.FTP) -> list[str]:
    """Hidden ones too, which vsftpd lists only for "-a". Other servers take that for a name."""
    names: list[str] = []
    with suppress(ftplib.error_perm, ftplib.error_temp):
        ftp.retrlines("NLST -a", names.append)
    try:
        reply = ftp.retrlines("NLST", names.append)
    except (ftplib.error_perm, ftplib.error_temp) as refusal:
        if "no files" not in str(refusal).lower():  # how some answer for an empty folder
            raise
        return names
    if "failed" in reply:  # vsftpd: "226 Transfer done (but failed to open directory)"
        raise ftplib.error_perm(reply)
    return names


def _explained(ftp: ftplib.FTP, path: str, refusal: ftplib.error_perm) -> OSError:
    """Reply 550 stands for both "absent" and "forbidden". Only the folder above can tell them apart."""
    folder, name = posixpath.split(path)
    if name and name not in _facts(ftp, folder):
        return FileNotFoundError(errno.ENOENT, "it does not exist")
    return PermissionError(errno.EACCES, f"the server answered {str(refusal).rstrip('.')}")


def _retrieve(ftp: ftplib.FTP, path: str, start: int, count: int | None) -> bytes:
    ftp.voidcmd("TYPE I")
    try:
        connection = ftp.transfercmd(f"RETR {path}", start or None)
    except ftplib.error_perm as refusal:
        if str(refusal).startswith(_UNSUPPORTED):
            raise FinalError(
                f"the server cannot send a part of a file ({refusal}). Put simplecache:: before the URL"
            ) from refusal
        raise _explained(ftp, path, refusal) from refusal
    with connection, connection.makefile("rb") as stream:
        data = stream.read(count)
        if len(data) != count and hasattr(connection, "unwrap"):  # TLS must be ended for the server to call it whole
            connection.unwrap()
    try:
        ftp.voidresp()
    except (ftplib.error_temp, ftplib.error_perm):
        if len(data) != count:  # otherwise it only complains that we hung up
            raise
    return data
