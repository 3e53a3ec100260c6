"""The encoding of a text file. It is declared, and never guessed."""

import codecs
import io
from pathlib import Path
from typing import IO

from hpo.config.data import format_setting_hint
from hpo.errors import HpoError
from hpo.io import limits
from hpo.io.compression import peek_bytes

_BYTES_PER_CHUNK = 1 << 20
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # begins with BOM_UTF16_LE, so it must come first
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def resolve_encoding(
    path: Path, file: IO[bytes], declared: str | None, *, has_settings: bool = False
) -> str:
    """Return the encoding in which all of `file` is valid, or raise with the first invalid line.

    A byte-order mark decides. Otherwise valid UTF-8 is UTF-8, because one `declared` encoding
    applies to all files of a study and of its queries. `has_settings` is whether the user can
    set `encoding` for this file.
    """
    prefix = peek_bytes(file, 4096)
    encodings = [name for bom, name in _ENCODINGS_BY_BOM.items() if prefix.startswith(bom)][:1]
    if not encodings:
        # UTF-16 and ISO 2022 can pass for UTF-8 that has NUL or escape characters.
        if not (declared and (b"\0" in prefix or b"\x1b" in prefix)):
            encodings.append("utf-8")
        if declared:
            encodings.append(declared)
    for encoding in encodings:
        line = _find_invalid_line(path, file, encoding)
        file.seek(0)
        if line is None:
            return encoding
    if b"\0" in prefix and encoding == "utf-8":
        raise make_binary_file_error(path.name)
    remedy = "Correct that line, or save the file as UTF-8"
    if has_settings:
        remedy += f", or name its encoding, such as {format_setting_hint('encoding', 'cp1252')}"
    raise HpoError(f"{path.name}, line {line:,}: the text is not valid {encoding}. {remedy}.")


def make_binary_file_error(file_name: str) -> HpoError:
    return HpoError(f"{file_name} is not a text file. Save it as UTF-8 CSV, xlsx or Parquet.")


def _find_invalid_line(path: Path, file: IO[bytes], encoding: str) -> int | None:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
    line = 1
    try:
        while chunk := file.read(_BYTES_PER_CHUNK):
            limits.check_decompressed_size(path, file.tell())
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        valid_text = error.object[: error.start].decode(encoding, "replace")
        return line + io.StringIO(valid_text, newline=None).read().count("\n")
    return None
