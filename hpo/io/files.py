"""Open a file in the format that its magic bytes identify, whatever its extension."""

from pathlib import Path

from hpo.io import limits, npy
from hpo.io.arrow_files import FeatherSource, ParquetDirectorySource, ParquetSource
from hpo.io.compression import open_decompressed, peek_bytes
from hpo.io.delimited import DelimitedSource, TextOptions
from hpo.io.encoding import resolve_encoding
from hpo.io.source import HeaderDetector, Source
from hpo.io.unsupported_formats import reject_unsupported_format
from hpo.io.workbook import WorkbookSource

_PREFIX_BYTES = 50_000
_TYPED_SOURCES_BY_MAGIC = {
    b"PAR1": ParquetSource,
    b"ARROW1\0\0": FeatherSource,
    npy.MAGIC: npy.NpySource,
}
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_source(
    path: Path, has_header: bool | None, detect_header: HeaderDetector, options: TextOptions
) -> Source:
    """Open the file or the directory of Parquet files `path`. `options` apply if it is text."""
    if path.is_dir():
        return ParquetDirectorySource(path)
    with open_decompressed(path) as file:
        prefix = peek_bytes(file, _PREFIX_BYTES)
        for magic, source_type in _TYPED_SOURCES_BY_MAGIC.items():
            if prefix.startswith(magic):
                limits.check_stream_size(path, file)
                return source_type(path)
        if prefix.startswith(_WORKBOOK_MAGICS):
            limits.check_stream_size(path, file)
            return WorkbookSource(path, file, has_header, detect_header)
        reject_unsupported_format(path.name, prefix)
        encoding = resolve_encoding(path, file, options.encoding, has_settings=options.has_settings)
        return DelimitedSource(path, encoding, has_header, detect_header, options)
