"""Uninitialised memory is mostly zeros, or the last result, and so passes for right. Make it stand out."""

import importlib

import numpy as np

MODULES = ["read.reader", "read.call", "read.points", "read.scatter"]
POISON = 0x5A  # as any number it is large and positive, and as text it is Z


class PoisoningNumpy:
    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype=float):
        array = np.empty(shape, dtype)
        if array.dtype == object:
            array[...] = "poison"
        elif not array.dtype.hasobject:
            array.reshape(-1).view(np.uint8)[:] = POISON
        return array


def poison_fresh_buffers():
    for name in MODULES:
        importlib.import_module(f"virtualref.{name}").np = PoisoningNumpy()
