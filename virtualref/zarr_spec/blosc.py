"""The settings with which virtualref compresses chunks by Blosc, in a Zarr copy and in the server."""

import numcodecs

from virtualref.zarr_spec.codecs import Document

SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")  # Zarr's names, in the order in which numcodecs numbers them


def blosc_settings(cname: str) -> Document:
    """Return the default configuration of Zarr's Blosc codec for an inner compressor, without its `typesize`."""
    return {"cname": cname, "clevel": 5, "shuffle": "shuffle", "blocksize": 0}


def blosc_codec(settings: Document, typesize: int) -> numcodecs.Blosc:
    """Return the numcodecs codec that compresses as a configuration of Zarr's Blosc codec says."""
    shuffle = SHUFFLES.index(settings["shuffle"])
    return numcodecs.Blosc(**{**settings, "shuffle": shuffle}, typesize=typesize)
