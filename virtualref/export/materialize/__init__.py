"""Writing a virtual dataset out as real Zarr v3, and keeping that copy up to date."""

from virtualref.export.materialize.run import Materialized, materialize

__all__ = ["Materialized", "materialize"]
