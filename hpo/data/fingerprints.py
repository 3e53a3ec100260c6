"""Identify a file by its content, independently of its path."""

from pathlib import Path

import xxhash

from hpo.config.data import PATH_KEYS, DataSettings


def compute_fingerprint(path: Path) -> str:
    """Return the size and checksum of a file or of a directory's files, as "size:checksum"."""
    checksum, size = xxhash.xxh3_128(), 0
    for file_path in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
        if file_path != path:  # the name of a partition holds values
            checksum.update(bytes(file_path.relative_to(path)))
        with file_path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum.update(block)
                size += len(block)
    return f"{size}:{checksum.hexdigest()}"


def compute_fingerprints(settings: DataSettings | None) -> dict[str, str]:
    """Return the fingerprint of each existing file that `settings` names, by its [data] key."""
    paths = {key: getattr(settings, key, None) for key in PATH_KEYS}
    return {
        key: compute_fingerprint(path)
        for key, path in paths.items()
        if path and (path.is_file() or path.is_dir())
    }
