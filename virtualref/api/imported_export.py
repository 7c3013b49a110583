"""What exports need to know of imported files, and an import does not find out."""

from virtualref.api.inputs import combined
from virtualref.api.references import References
from virtualref.concat.assemble import first_files
from virtualref.concat.table import FileTable
from virtualref.errors import CombineError
from virtualref.formats.imported import IMPORTED
from virtualref.kerchunk.imported import Imported
from virtualref.kerchunk.rescan import rescanned
from virtualref.kerchunk.slabs import varying_dims
from virtualref.kerchunk.split import Digests
from virtualref.views.readable import Readable


def sealed(references: References) -> References:
    """Imported references whose sources carry their digests, so that a touched file can be told from a changed one."""
    content = references._content
    if not isinstance(content, Imported):
        return references
    with_digests = Digests(content, references._readable.reader).sealed()
    return references if with_digests.sources == content.sources else References(with_digests, references._storage)


def scanned_view(references: References) -> Readable | None:
    """The dataset with scans in place of its imported files, for the whole-file codec. None if it has none."""
    content, storage = references._content, references._storage
    if isinstance(content, Imported) and (dims := varying_dims(content)):
        try:
            by_file = combined(None, [references], storage, {"dim": dims, "label": dict.fromkeys(dims, "index")})
        except CombineError:
            return None
        return scanned_view(by_file)
    if isinstance(content, FileTable):
        if all(content.schema(number).format != IMPORTED for number in first_files(content, content.active)):
            return None
    elif not isinstance(content, Imported):
        return None
    view = sealed(references)._readable
    return view._replace(root=rescanned(view.root, storage, view.reader))
