"""Finding all the ways in which some references differ from a scan of one file that they name."""

from collections.abc import Sequence

from virtualref.formats.comparison.chunks import ReferencedArray
from virtualref.formats.comparison.findings import Findings
from virtualref.formats.comparison.ranges import compare_ranges
from virtualref.formats.comparison.values import compare_values
from virtualref.model.stored import Scan
from virtualref.read import Reader
from virtualref.storage import Storage


class FileComparison(Findings):
    """The findings of comparing some references with a file. The comparison is made when the object is created.

    An array is compared by its byte ranges where that is possible, and otherwise by its values. Creating the object
    raises ReadError or OSError if the file cannot be read.

    Parameters
    ----------
    arrays
        The arrays of the references, as far as they concern this file.
    scan
        The scan of the file.
    storage, reader
        The means of reading the file's bytes and its values.
    """

    def __init__(self, arrays: Sequence[ReferencedArray], scan: Scan, storage: Storage, reader: Reader) -> None:
        super().__init__(arrays, scan)
        unlocated = [array for array in arrays if not compare_ranges(self, array, storage)]
        for array in unlocated:
            path = self.namesake(array.path) if len(array.rows) else None
            if path:
                self.positions.add_from_start(array, scan.arrays[path])
        for array in unlocated:
            compare_values(self, array, reader)
