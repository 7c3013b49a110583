"""macOS and Windows cannot be run here, so these give Python the parts in which they differ."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest

from virtualref.storage import Storage


@pytest.mark.parametrize("failure", [None, errno.ENOTSUP, errno.EIO])
def test_a_durable_write_on_macos(tmp_path, monkeypatch, failure):
    calls = []

    def full_sync(descriptor, command):
        calls.append(command)
        if failure:
            raise OSError(failure, os.strerror(failure))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    if failure == errno.EIO:
        with pytest.raises(OSError, match="Input/output"):
            Storage().create(str(tmp_path / "a"), b"data")
        assert not os.listdir(tmp_path)
    else:
        Storage().create(str(tmp_path / "a"), b"data")
        assert calls == ([51, "fsync"] if failure else [51]) * 2  # the file, and its folder


@pytest.mark.parametrize(
    "use",
    [
        "import virtualref; virtualref.scan",
        "import virtualref.codec",
        "from virtualref.cli import main; main(['log', 'c'])",
    ],
)
def test_windows_is_named(use):
    code = f"import os, sys, numpy, zarr, xarray; sys.modules['fcntl'] = None; del os.register_at_fork; {use}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    cause, remedy = result.stderr.splitlines()[-2:]
    assert "does not support Windows" in cause, result.stderr
    assert "WSL" in remedy
