"""The read engine: selection, then chunks, then merged range reads, then threaded decoding into the output."""

from virtualref.read.cache import ChunkCache
from virtualref.read.reader import Reader, SparseError

__all__ = ["ChunkCache", "Reader", "SparseError"]
