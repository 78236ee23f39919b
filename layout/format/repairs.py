"""Putting back metadata that is lost or unreadable, as after a power cut or a slip of the hand."""

import json
from collections.abc import Mapping

from subzarr.errors import DamagedError
from subzarr.layout.format import metadata
from subzarr.layout.format.documents import consolidate
from subzarr.layout.targets import Target, concurrently


def restore_metadata(
    target: Target, fresh: Mapping[str, bytes], version: int, doubtful: list[str]
) -> list[str]:
    """Write the documents that are gone or are not JSON, and give their keys.

    Each comes from the root's consolidated copy, or else from `fresh`, which must not be used for
    the `doubtful` arrays.
    """
    root = metadata.ROOTS[version]
    found = dict(zip(fresh, concurrently(target.get, fresh), strict=True))
    documents = {key: data for key, data in found.items() if data and _is_sound(key, data)}
    lost = [key for key in fresh if key not in documents]
    copies = metadata.consolidated_copies(json.loads(documents.get(root, "{}")))
    if copies:  # what the root does not name is yet to be added, and is not lost
        named = {metadata.owner_of(key) for key in copies}
        lost = [key for key in lost if "/" not in key or metadata.owner_of(key) in named]
    for key in lost:
        if key not in copies and metadata.owner_of(key) in doubtful:
            raise DamagedError(
                f"{target.url}/{key} is lost, and so is its copy in {root}. A relayout chose that "
                "layer's type, which the recipe cannot tell; run the relayout again"
            )
        documents[key] = json.dumps(copies[key], indent=2).encode() if key in copies else fresh[key]
    if root in lost:
        documents[root] = consolidate(documents, version)
    for key in lost:
        target.put(key, documents[key])
    return lost


def _is_sound(key: str, data: bytes) -> bool:
    if not key.endswith((*metadata.DOCUMENTS, *metadata.ROOTS.values())):
        return True
    try:
        return isinstance(json.loads(data), dict)
    except (ValueError, RecursionError):
        return False
