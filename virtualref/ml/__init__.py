"""Windows of a dataset for training. Nothing here imports torch."""

from virtualref.ml.batches import Batches
from virtualref.ml.windows import Windows

__all__ = ["Batches", "Windows"]
