"""Catalogs: versioned folders that store a file table. docs/reference/catalog-format.md specifies them.

Each change creates a numbered version file (`versions`), which names immutable packs (`packs`). `store` opens a version
as a table, and commits a changed table as the next version.
"""
