"""The model file: a JSON header and named arrays in a zip archive, without pickles.

No member is compressed, so reading a file takes no more memory than its size.
"""

import json
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from hpo.data.dataset import Arrays
from hpo.errors import HpoError
from hpo.io.atomic import atomic_write
from hpo.storage.arrays import compute_digest, write_arrays
from hpo.storage.migrations.model_files import upgrade_model_file

FORMAT = "knn-hpo model"
FORMAT_VERSION = 2  # each increment needs a step in `migrations/model_files.py`

_HEADER_MEMBER = "header.json"
_REMEDY = "Give a file that `hpo save` wrote, or save the model again."


def write_model_file(path: Path, header: dict[str, Any], parts: dict[str, Arrays]) -> None:
    """Write a JSON-serializable `header` and the arrays of `parts` to `path`, atomically."""
    arrays = {
        f"{part_name}/{array_name}": array
        for part_name, part in parts.items()
        for array_name, array in part.items()
    }
    metadata = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "checksum": compute_digest(arrays),
    }
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER_MEMBER, json.dumps(metadata | header, indent=1))
        write_arrays(archive, arrays)


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, Arrays]]:
    """Return the header and the parts of the file at `path`, upgraded to the current format."""
    if not path.is_file():
        raise HpoError(f"There is no model file {path}. {_REMEDY}")
    with path.open("rb") as file:
        try:
            return _read_archive(zipfile.ZipFile(file), path)
        except HpoError:
            raise
        except Exception as error:  # the zip and NumPy parsers raise many exception types
            raise make_damaged_error(path) from error


def make_damaged_error(path: Path) -> HpoError:
    return HpoError(f"{path} is damaged, or is not a knn-hpo model. {_REMEDY}")


def _read_archive(archive: zipfile.ZipFile, path: Path) -> tuple[dict[str, Any], dict[str, Arrays]]:
    members = archive.infolist()
    is_compressed = any(member.compress_type != zipfile.ZIP_STORED for member in members)
    if is_compressed or sum(member.file_size for member in members) > path.stat().st_size:
        raise make_damaged_error(path)
    header = json.loads(archive.read(_HEADER_MEMBER))
    if header.pop("format") != FORMAT:
        raise make_damaged_error(path)
    if (version := header.pop("format_version")) > FORMAT_VERSION:
        raise HpoError(
            f"{path} is a model in format {version}, and this knn-hpo reads up to "
            f"{FORMAT_VERSION}. Upgrade knn-hpo."
        )
    arrays = {
        member.filename.removesuffix(".npy"): _read_array(archive, member)
        for member in members
        if member.filename != _HEADER_MEMBER
    }
    if compute_digest(arrays) != header.pop("checksum"):
        raise make_damaged_error(path)
    parts: dict[str, Arrays] = {}
    for full_name, array in arrays.items():
        part_name, array_name = full_name.split("/", 1)
        parts.setdefault(part_name, {})[array_name] = array
    for old_version in range(version, FORMAT_VERSION):
        header, parts = upgrade_model_file(old_version, header, parts)
    return header, parts


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as content:
        # NumPy allocates whatever size the .npy header declares, so that is checked first.
        declared_bytes = _read_declared_size(content)
        if declared_bytes > member.file_size:
            raise ValueError(
                f"{member.filename} declares {declared_bytes} bytes but has {member.file_size}"
            )
        content.seek(0)
        return np.lib.format.read_array(content, allow_pickle=False)


def _read_declared_size(content: IO[bytes]) -> int:
    np.lib.format.read_magic(content)
    shape, _, dtype = np.lib.format.read_array_header_1_0(content)
    return math.prod(shape) * max(dtype.itemsize, 1)
