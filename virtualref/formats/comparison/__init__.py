"""Comparing what Kerchunk references say of a file with a scan of that file."""
