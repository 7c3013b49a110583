"""From a file to what it holds."""

from virtualref.scanners.files import narrow, scan_file
from virtualref.scanners.format import ScanOptions
from virtualref.scanners.recheck import Recheck, reader_for

__all__ = ["Recheck", "ScanOptions", "narrow", "reader_for", "scan_file"]
