"""Writing a virtual dataset out as a real Zarr v3 copy, and keeping that copy up to date.

These words are used throughout the package:

shard
    One file of the copy. In an array without sharding, each chunk is a shard.
slab
    All the shards at one position along the combined axes. They are made from the same source files.
part
    The box of a slab that one stored array of one source fills.
ledger
    The record, beside each array of the copy, of the parts that each slab is made of.
block
    The box of an array that is read into memory at once.
"""

from virtualref.export.materialize.run import Materialized, materialize

__all__ = ["Materialized", "materialize"]
