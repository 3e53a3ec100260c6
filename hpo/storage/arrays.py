"""Serialization and checksums of named arrays. Nothing is pickled."""

import io
import zipfile

import numpy as np
import xxhash

from hpo.data.dataset import Arrays

# The dtype in which Python supplied the labels affects no score, so it does not identify the data.
_KEYS_EXCLUDED_FROM_DIGEST = ("label_kind",)
_MEMBER_COUNT_BYTES = slice(-12, -10)  # in the end record of a zip archive without a comment


def pack_arrays(arrays: Arrays) -> bytes:
    """Return `arrays` as an .npz archive, at the fastest compression level."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        write_arrays(archive, arrays)
    return buffer.getvalue()


def unpack_arrays(content: bytes) -> Arrays:
    """Invert `pack_arrays`. Each member is read to its end, where its checksum is verified."""
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # zipfile silently omits the members after a damaged directory entry.
        declared_count = int.from_bytes(content[_MEMBER_COUNT_BYTES], "little")
        if declared_count != min(len(archive.namelist()), 0xFFFF):
            raise ValueError(f"the archive does not have the {declared_count} members it declares")
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                if member.read():
                    raise ValueError(f"{name} is longer than its header declares")
    return arrays


def write_arrays(archive: zipfile.ZipFile, arrays: Arrays) -> None:
    """Add each array to `archive` as the member NAME.npy."""
    for name, array in arrays.items():
        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def compute_digest(arrays: Arrays) -> str:
    """Return a hex checksum of the names, shapes, dtypes and values of `arrays`."""
    checksum = xxhash.xxh3_128()
    for name, array in sorted(arrays.items()):
        if name in _KEYS_EXCLUDED_FROM_DIGEST:
            continue
        is_text = array.dtype.kind in "US"
        checksum.update(f"{name}{array.shape}{'' if is_text else array.dtype}".encode())
        if is_text:  # the digest must not depend on padding
            width = np.strings.str_len(array).max(initial=1)
            array = array.astype(f"{array.dtype.kind}{width}")
        checksum.update(view_as_bytes(array))
    return checksum.hexdigest()


def view_as_bytes(array: np.ndarray) -> memoryview:
    """Return the bytes of `array` in C order, without a copy if it is contiguous."""
    return np.ascontiguousarray(array).ravel().view(np.uint8).data
