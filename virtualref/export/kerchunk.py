"""Exporting a dataset as Kerchunk version 1 references, in a dict or a JSON file."""

import base64
from typing import Any

from virtualref.adapters.context import ExportChunks, ReadContext, ZarrFormat
from virtualref.export.destinations import write_references
from virtualref.export.manifest.choice import Export, plan_export
from virtualref.export.manifest.freshness import check_fresh
from virtualref.export.manifest.plan import ChunkRanges
from virtualref.export.report import ExportReport
from virtualref.kerchunk.evidence import document_of, write_evidence
from virtualref.storage import Storage
from virtualref.zarr_spec import metadata
from virtualref.zarr_spec.keys import V2_KEYS, V3_KEYS


def to_dict(context: ReadContext, *, chunks: ExportChunks = "auto", zarr_format: ZarrFormat = None) -> dict[str, Any]:
    """Return a dataset as Kerchunk references."""
    export = plan_export(context, chunks, zarr_format)
    return _references(export, context)


def to_json(
    context: ReadContext, url: str, storage: Storage, *, chunks: ExportChunks = "auto", zarr_format: ZarrFormat = None
) -> ExportReport:
    """Write a dataset as a file of Kerchunk references, which appears whole or not at all."""
    export = plan_export(context, chunks, zarr_format)
    write_references(url, storage, _references(export, context))
    return ExportReport(notes=(export.describe_readers(in_icechunk=False),))


def _references(export: Export, context: ReadContext) -> dict[str, Any]:
    """Return the Kerchunk document for a planned export, after checking that its sources have not changed."""
    evidence = checked_evidence(export, context)
    key_encoding = V2_KEYS if export.zarr_format == 2 else V3_KEYS
    refs: dict[str, Any] = {key: metadata.encode(document).decode() for key, document in export.documents()}
    for path, plan in export.plans.items():
        for chunks in plan.chunks(None):
            keys = key_encoding.keys(path, chunks.cells)
            if isinstance(chunks, ChunkRanges):
                url = chunks.url
                ranges = zip(keys, chunks.offset.tolist(), chunks.nbytes.tolist(), strict=True)
                refs.update({key: [url, offset, nbytes] for key, offset, nbytes in ranges})
            else:
                encoded = "base64:" + base64.b64encode(chunks.data).decode()
                refs.update(dict.fromkeys(keys, encoded))
    return document_of(refs, evidence)


def checked_evidence(export: Export, context: ReadContext) -> str:
    """Check that the sources of an export have not changed, and return the evidence of what they are."""
    present = check_fresh(export, context)
    sources = [source for plan in export.plans.values() for source in plan.sources]
    keys = {path: plan.keys for path, plan in export.plans.items()}
    return write_evidence({source: present.get(source) for source in sources}, keys, context.storage)
