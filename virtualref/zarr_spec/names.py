"""The names that Zarr allows for an array or a group."""

V3_METADATA = "zarr.json"
V2_METADATA = (".zarray", ".zattrs", ".zgroup", ".zmetadata")


def is_node_name(name: str, *, zarr_format: int = 3) -> bool:
    """Return whether an array or a group can have a name in a Zarr store.

    The name of a metadata document is taken, zarr reads a backslash as a slash, and a name must not consist only of
    dots. A store of format 2 cannot use "zarr.json" either, because zarr looks for that key to detect the format.

    >>> is_node_name("t2m"), is_node_name(".."), is_node_name(".zattrs"), is_node_name(".zattrs", zarr_format=2)
    (True, False, True, False)
    """
    is_reserved = name == V3_METADATA or (zarr_format == 2 and name in V2_METADATA)
    return not is_reserved and bool(name.strip(".")) and "\\" not in name
