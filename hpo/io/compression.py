"""Open a compressed file, or the table in an archive. Magic bytes decide, not the extension."""

import re
import tarfile
import zipfile
from collections.abc import Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from hpo.errors import HpoError
from hpo.io import limits

_MAX_LISTED_MEMBERS = 12
_CODECS_BY_MAGIC: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip,
    rb"BZh[1-9]1AY&SY": bz2,
    rb"\xfd7zXZ": lzma,
    rb"\x28\xb5\x2f\xfd": zstd,
}
_READ_ERRORS = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(zipfile.BadZipFile, tarfile.TarError),
    RuntimeError,  # from zipfile, for a password
)
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
_IGNORED_MEMBER = re.compile(
    r"\.|readme|licen[cs]e|(recommended_)?citation|terms_of_use|.*\.pdf$"
    # eBird ships code lists and the sampling events with the observations.
    r"|((bcr|iba|usfws)codes|protocols|ebd_(.*_)?sampling(_.*)?)\.txt"
)


def peek_bytes(file: IO[bytes], size: int) -> bytes:
    """Return the first `size` bytes of `file`, and rewind it."""
    prefix = file.read(size)
    file.seek(0)
    return prefix


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Open `path`, or the only table in it if it is an archive. Either may be compressed."""
    try:
        if path.is_fifo() or path.is_char_device():
            raise HpoError(f"{path} is a pipe or a device. Save the data to a file and name that.")
        with ExitStack() as stack:
            file = _decompress_stream(stack.enter_context(path.open("rb")), stack)
            member = _open_table_member(path, file, stack)
            file.seek(0)
            yield _decompress_stream(member, stack) if member else file
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None)
        remedy = "Check the path" if reason else "Check that it is whole, or unpack it"
        raise HpoError(f"Cannot read {path}: {reason or error}. {remedy}.") from error


def _decompress_stream(file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    prefix = peek_bytes(file, 10)
    for magic, codec in _CODECS_BY_MAGIC.items():
        if re.match(magic, prefix):
            return stack.enter_context(codec.open(file))
    return file


def _open_table_member(path: Path, file: IO[bytes], stack: ExitStack) -> IO[bytes] | None:
    """Return the table in the tar or zip archive `file`, or None for any other file."""
    prefix = peek_bytes(file, 262)
    if prefix[257:] == b"ustar":
        tar = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))  # noqa: SIM115
        for member in tar:
            limits.check_decompressed_size(path, member.offset_data + member.size)
        names = [member.name for member in tar if member.isfile()]
        return tar.extractfile(_find_table_member(path, names))
    if prefix.startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(file))
        limits.check_decompressed_size(path, sum(info.file_size for info in archive.infolist()))
        names = [name for name in archive.namelist() if not name.endswith("/")]
        if _WORKBOOK_MEMBERS.isdisjoint(names):
            return stack.enter_context(archive.open(_find_table_member(path, names)))
    return None


def _find_table_member(path: Path, member_names: list[str]) -> str:
    table_names = [
        name for name in member_names if not _IGNORED_MEMBER.match(PurePosixPath(name).name.lower())
    ]
    if len(table_names) == 1:
        return table_names[0]
    contents = "no table"
    if table_names:
        contents = f"several files: {', '.join(map(repr, table_names[:_MAX_LISTED_MEMBERS]))}"
    if len(table_names) > _MAX_LISTED_MEMBERS:
        contents += f" and {len(table_names) - _MAX_LISTED_MEMBERS:,} more"
    raise HpoError(f"{path.name} holds {contents}. Unpack it, and name the one to read.")
