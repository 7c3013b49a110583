"""Appending the files that Kerchunk references name."""
