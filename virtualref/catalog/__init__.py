"""The versioned directory. docs/catalog-format.md specifies it."""
