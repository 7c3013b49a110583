"""From a file to what it holds."""

from virtualref.formats.format import ScanOptions
from virtualref.formats.recheck import Recheck, reader_for
from virtualref.formats.scan import narrow, scan_file

__all__ = ["Recheck", "ScanOptions", "narrow", "reader_for", "scan_file"]
