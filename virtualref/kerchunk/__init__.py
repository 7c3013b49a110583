"""Loading Kerchunk references, and telling which part of them belongs to each file."""
