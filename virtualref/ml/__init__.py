"""Windows of a dataset for training. Nothing here imports torch.

A *window* is one sample: a box of each chosen variable. The dataset is cut into *cells* along its stored chunks. The
windows that start in one cell form a *block*, whose values are read and decoded together.
"""

from virtualref.ml.batches import Batches
from virtualref.ml.windows import Windows

__all__ = ["Batches", "Windows"]
