"""The directory of distance caches, which all workers on a machine memory-map.

A cache file holds a JSON header, the arrays at aligned offsets, and a checksum of both. The
checksum is verified before the first use, and a file that fails the check is rebuilt.
"""

import json
import math
import mmap
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from filelock import FileLock, Timeout

from hpo.data.dataset import Arrays
from hpo.errors import HpoError
from hpo.storage.arrays import view_as_bytes
from hpo.storage.environment import read_env_number

DEFAULT_DIRECTORY = Path("storage/cache")
DEFAULT_LIMIT_GB = 10.0  # HPO_CACHE_GB overrides it

_LAYOUT_VERSION = 1
_HEADER_BYTES = 4096
_ALIGNMENT_BYTES = 64
_CHECKSUM_BYTES = 16
_LOCK_POLL_SECONDS = 0.005
# Limits on the arrays that one process keeps open. Mapped files count toward its memory use.
_MAX_MAPPED_BYTES = 150 << 20
# Arrays that exceed the disk limit exist only in memory, so evicting them forces a rebuild.
_MAX_UNWRITTEN_BYTES = 400 << 20
_OWN_FILE_NAME = re.compile(r"[0-9a-f]{32}\.(knn|lock|\d+\.part)")

_FileVersion = tuple[int, int, int]  # inode, size and modification time
_ArrayBuilder = Callable[[], Arrays]


class CacheFile(NamedTuple):
    path: Path
    size: int  # bytes
    last_used: float  # Unix time

    @property
    def key(self) -> dict[str, Any]:
        """The cache key in the file's header, or {} if the header is damaged."""
        try:
            with self.path.open("rb") as file:
                return dict(json.loads(file.read(_HEADER_BYTES))["key"])
        except OSError, ValueError, KeyError, TypeError:
            return {}


class CacheDirectory:
    """An LRU cache of arrays on disk. `directory` defaults to HPO_CACHE or `DEFAULT_DIRECTORY`."""

    def __init__(self, directory: str | Path | None = None) -> None:
        directory = directory or os.environ.get("HPO_CACHE") or DEFAULT_DIRECTORY
        self.directory = Path(directory).absolute()
        self.max_bytes = int(read_env_number("HPO_CACHE_GB", DEFAULT_LIMIT_GB, "gigabytes") * 1e9)
        self._open_arrays: dict[str, Arrays] = {}  # by file stem, least recently used first
        self._verified_versions: dict[str, _FileVersion] = {}

    def get_or_build(self, key: dict[str, Any], build: _ArrayBuilder) -> Arrays:
        """Return the arrays for `key`. On a miss, one process calls `build` and the rest wait."""
        return self.find(key, build, math.inf) or {}

    def find(
        self, key: dict[str, Any], build: _ArrayBuilder | None = None, timeout: float = 0
    ) -> Arrays | None:
        """Return the arrays for `key`, or None if they are not available in time.

        Waits up to `timeout` seconds for another process's build. Builds only if `build` is given.
        """
        encoded_key = json.dumps([_LAYOUT_VERSION, key], sort_keys=True).encode()
        stem = xxhash.xxh3_128_hexdigest(encoded_key)
        arrays = self._open_arrays.pop(stem, None)
        if not arrays or self._has_changed(stem):
            arrays = self._load_or_build(stem, key, build, timeout)
        if not arrays:
            return None
        self._open_arrays[stem] = arrays
        is_mapped = stem in self._verified_versions
        self._evict_open_arrays(_MAX_MAPPED_BYTES if is_mapped else _MAX_UNWRITTEN_BYTES)
        return arrays

    def list_files(self) -> list[CacheFile]:
        """Return the cache files, including partly written ones, least recently used first."""
        files = []
        for path in self._list_own_paths():
            if path.suffix != ".lock":
                with suppress(FileNotFoundError):
                    status = path.stat()
                    files.append(CacheFile(path, status.st_size, status.st_atime))
        return sorted(files, key=lambda file: file.last_used)

    def clear(self) -> None:
        """Delete the cache's own files and no others. Running workers are not affected."""
        for path in self._list_own_paths():
            path.unlink(missing_ok=True)

    def _list_own_paths(self) -> list[Path]:
        return [path for path in self.directory.glob("*") if _OWN_FILE_NAME.fullmatch(path.name)]

    def _has_changed(self, stem: str) -> bool:
        """Return whether the file was modified or replaced since it was verified.

        A mapping reflects later writes to its file, but stays valid if the file is deleted.
        """
        try:
            status = os.stat(f"{self.directory}/{stem}.knn")  # noqa: PTH116 (runs once per trial)
        except OSError:
            return False
        return _get_file_version(status) != self._verified_versions.get(stem)

    def _load_or_build(
        self, stem: str, key: dict[str, Any], build: _ArrayBuilder | None, timeout: float
    ) -> Arrays | None:
        path = self.directory / f"{stem}.knn"
        lock_path = self.directory / f"{stem}.lock"
        try:
            if arrays := self._map_file(path):
                return arrays
            if not build and not (timeout and lock_path.exists()):
                return None
            self.directory.mkdir(parents=True, exist_ok=True)
            with FileLock(lock_path, timeout=timeout, poll_interval=_LOCK_POLL_SECONDS):
                if (arrays := self._map_file(path)) or not build:
                    return arrays
                arrays = build()
                self._write_file(path, key, arrays)
                return self._map_file(path) or arrays
        except Timeout:
            return None
        except OSError as error:
            raise HpoError(
                f"Cannot write the distance cache in {self.directory}: {error.strerror}. "
                "No trial is lost. Free some space (`hpo cache --clear`), "
                "or choose a directory with --cache."
            ) from None

    def _map_file(self, path: Path) -> Arrays | None:
        """Memory-map the arrays in `path`. Return None if the file is missing or damaged."""
        with suppress(FileNotFoundError), path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size < _HEADER_BYTES + _CHECKSUM_BYTES:
                return None
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if _get_file_version(status) != self._verified_versions.get(path.stem):
                checksum = xxhash.xxh3_128(path.stem.encode())
                checksum.update(memoryview(content)[:-_CHECKSUM_BYTES])
                if checksum.digest() != content[-_CHECKSUM_BYTES:]:
                    return None
                self._verified_versions[path.stem] = _get_file_version(status)
            with suppress(OSError):  # most file systems do not update the access time on each read
                os.utime(file.fileno(), ns=(time.time_ns(), status.st_mtime_ns))
            return {
                name: np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
                for name, dtype, shape, offset in json.loads(content[:_HEADER_BYTES])["arrays"]
            }
        return None

    def _write_file(self, path: Path, key: dict[str, Any], arrays: Arrays) -> None:
        """Write `arrays` to `path` atomically, unless they alone would exceed `max_bytes`."""
        chunks = _encode_file(key, arrays)
        file_size = sum(map(len, chunks)) + _CHECKSUM_BYTES
        for stale_path in (path, *self.directory.glob(f"{path.stem}.*.part")):
            stale_path.unlink(missing_ok=True)
        if file_size > self.max_bytes:
            self._evict_files()
            return
        self._evict_files(reserved_bytes=file_size)
        temporary_path = path.with_suffix(f".{os.getpid()}.part")
        checksum = xxhash.xxh3_128(path.stem.encode())
        try:
            with temporary_path.open("wb") as file:
                for chunk in chunks:
                    file.write(chunk)
                    checksum.update(chunk)
                file.write(checksum.digest())
            with suppress(FileNotFoundError):  # the cache was cleared during the write
                temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
        self._evict_files()  # other processes may have written files at the same time

    def _evict_files(self, reserved_bytes: int = 0) -> None:
        """Delete the least recently used files until `reserved_bytes` more fit in `max_bytes`."""
        files = self.list_files()
        excess_bytes = sum(file.size for file in files) + reserved_bytes - self.max_bytes
        for file in files:
            if excess_bytes <= 0:
                break
            file.path.unlink(missing_ok=True)
            excess_bytes -= file.size

    def _evict_open_arrays(self, max_bytes: int) -> None:
        """Drop the least recently used entries above `max_bytes`, but always keep the newest."""
        entries = self._open_arrays
        while len(entries) > 1 and sum(map(_count_bytes, entries.values())) > max_bytes:
            del entries[next(iter(entries))]


def _encode_file(key: dict[str, Any], arrays: Arrays) -> list[bytes | memoryview]:
    """Return a cache file's content before the checksum: the header, then each padded array."""
    layout = []
    chunks: list[bytes | memoryview] = []
    offset = _HEADER_BYTES
    for name, array in arrays.items():
        layout.append((name, array.dtype.str, array.shape, offset))
        padding = bytes(-array.nbytes % _ALIGNMENT_BYTES)
        chunks += [view_as_bytes(array), padding]
        offset += array.nbytes + len(padding)
    header = json.dumps({"key": key, "arrays": layout}).encode().ljust(_HEADER_BYTES)
    return [header, *chunks]


def _get_file_version(status: os.stat_result) -> _FileVersion:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _count_bytes(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())
