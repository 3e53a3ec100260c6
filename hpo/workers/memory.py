"""Estimate how many workers fit into the available memory."""

import io
import logging
import zipfile

from hpo import machine
from hpo.errors import HpoError
from hpo.storage.studies import StoredStudy

RESERVED_BYTES = 100_000_000  # with less than this available, a running study stops one worker
# Measured in default studies of a table, of checklists and of sparse interactions.
_CACHE_BUILD_BYTES = 200_000_000  # the peak that building a distance cache adds to a worker
_IMPORT_BYTES = 100_000_000  # the libraries in a worker that is not forked
_LOADED_COPIES = 2  # of the training set, once it is loaded
_WORKING_COPIES = 6  # of the training set, during a neighbor search

log = logging.getLogger(__name__)


def limit_worker_count(study: StoredStudy, requested_count: int, *, forked: bool) -> int:
    """Return `requested_count`, lowered to the number of workers that fit into memory.

    Args:
        study: The study whose training set the workers load.
        requested_count: The maximum number of workers.
        forked: Whether the workers are forked, and so share the training set.

    Raises:
        HpoError: If even one worker does not fit.
    """
    train_bytes = _measure_training_bytes(study)
    loaded_bytes = _LOADED_COPIES * train_bytes
    available_bytes = machine.get_memory_limits().available
    shared_bytes = loaded_bytes if forked else 0
    private_bytes = _WORKING_COPIES * train_bytes + (0 if forked else loaded_bytes + _IMPORT_BYTES)
    # The minimum excludes _CACHE_BUILD_BYTES, because small data builds small caches.
    min_bytes = shared_bytes + private_bytes
    if min_bytes > available_bytes:
        raise HpoError(
            f"One worker needs about {min_bytes / 1e9:.1f} GB for {study.name!r}, and "
            f"{max(available_bytes, 0) / 1e9:.1f} GB are free. Close other programs, raise the "
            "container's limit, or run `hpo worker` on a larger machine."
        )
    bytes_per_worker = private_bytes + _CACHE_BUILD_BYTES
    max_count = int((available_bytes - RESERVED_BYTES - shared_bytes) // bytes_per_worker)
    worker_count = min(requested_count, max(1, max_count))
    if worker_count < requested_count:
        log.info(
            "Using %d of %d workers: each needs about %.1f GB of memory, and %.1f GB are free.",
            worker_count,
            requested_count,
            bytes_per_worker / 1e9,
            available_bytes / 1e9,
        )
    return worker_count


def _measure_training_bytes(study: StoredStudy) -> int:
    """Return the uncompressed size of the training arrays, without decompressing them."""
    return study.parse_part("train", _measure_archive_bytes) or 0


def _measure_archive_bytes(content: bytes) -> int:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return sum(member.file_size for member in archive.infolist())
