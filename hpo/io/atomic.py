"""Atomic file writes: a reader sees the old file or the complete new one."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from hpo.errors import HpoError

_MAX_SYMLINK_DEPTH = 8


def find_file_descriptor(path: Path) -> int | None:
    """Return this process's file descriptor behind a path such as /dev/stdout or /dev/fd/3."""
    link = Path(path).absolute()
    with suppress(OSError, RuntimeError):
        for _ in range(_MAX_SYMLINK_DEPTH):
            link = link.parent.resolve() / link.name
            if match := re.fullmatch(rf"/(?:dev|proc/{os.getpid()})/fd/(\d+)", str(link)):
                return int(match[1])
            link = link.parent / link.readlink()
    return None


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` when the block exits without an exception.

    Open descriptors, devices and pipes cannot be replaced, so they are written directly.
    """
    target = Path(os.path.realpath(path))
    temporary_path = target.parent / f".{target.name[:40]}.{os.urandom(6).hex()}.tmp"
    try:
        # Reopening /dev/stdout would truncate a file that the shell is appending to.
        if (descriptor := find_file_descriptor(path)) is not None:
            with os.fdopen(os.dup(descriptor), "wb") as file:
                yield file
            return
        if Path(path).exists() and not Path(path).is_file():
            with Path(path).open("wb") as file:
                yield file
            return
        with _create_replacement(temporary_path, target) as file:
            yield file
        temporary_path.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise HpoError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Name a file in a directory that exists, is writable and has free space."
        ) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _create_replacement(path: Path, target: Path) -> BinaryIO:
    """Create the file `path`, with the permissions and, if allowed, the owner of any `target`."""
    try:
        status = target.stat()
    except FileNotFoundError:
        return path.open("xb")
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    if hasattr(os, "fchown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.fchown(descriptor, owner, group)
    with suppress(OSError):  # some file systems have no permissions
        os.fchmod(descriptor, status.st_mode & 0o777)
    return os.fdopen(descriptor, "wb")


@contextmanager
def atomic_write_text(path: Path) -> Iterator[TextIO]:
    """Like `atomic_write`, for UTF-8 text without newline translation."""
    with atomic_write(path) as binary, io.TextIOWrapper(binary, "utf-8", newline="") as text:
        yield text
