"""Kerchunk version 1 references, as a dict or as JSON."""

import base64
from typing import Any

from virtualref.adapters.context import ExportChunks, ReadContext, ZarrFormat
from virtualref.export.manifest.choice import Export, plan_export
from virtualref.export.manifest.freshness import check_fresh
from virtualref.export.manifest.plan import ChunkRanges
from virtualref.kerchunk.evidence import document_of, write_evidence
from virtualref.zarr_spec import metadata
from virtualref.zarr_spec.keys import V2_KEYS, V3_KEYS


def to_dict(readable: ReadContext, *, chunks: ExportChunks = "auto", zarr_format: ZarrFormat = None) -> dict[str, Any]:
    export = plan_export(readable, chunks, zarr_format, instead="Pass zarr_format=3, or leave it out.")
    evidence = checked_evidence(export, readable)
    refs: dict[str, Any] = {key: metadata.encode(document).decode() for key, document in export.documents()}
    for path, plan in export.plans.items():
        for some in plan.chunks(None):
            keys = (V2_KEYS if export.zarr_format == 2 else V3_KEYS).keys(path, some.cells)
            if isinstance(some, ChunkRanges):
                url = some.url
                ranges = zip(keys, some.offset.tolist(), some.nbytes.tolist(), strict=True)
                refs.update({key: [url, offset, nbytes] for key, offset, nbytes in ranges})
            else:
                refs.update(dict.fromkeys(keys, "base64:" + base64.b64encode(some.data).decode()))
    return document_of(refs, evidence)


def checked_evidence(export: Export, readable: ReadContext) -> str:
    """Check that the sources of an export have not changed, and return the evidence of what they are."""
    present = check_fresh(export, readable)
    sources = [source for plan in export.plans.values() for source in plan.sources]
    keys = {path: plan.keys for path, plan in export.plans.items()}
    return write_evidence({source: present.get(source) for source in sources}, keys, readable.storage)
