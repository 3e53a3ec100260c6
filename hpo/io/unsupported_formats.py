"""Recognize the data formats that are not read, so that an error can name them."""

import re

from hpo.errors import HpoError

_PATTERNS_BY_FORMAT = {
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an SQLite database": rb"SQLite format 3\0",
    "a DuckDB database": rb"(?s).{8}DUCK[^ -~]",
    "an Access database": rb"\0\x01\0\0Standard (Jet|ACE) DB",
    "HDF5": rb"\x89HDF",
    "NetCDF": rb"CDF[\x01\x02\x05]",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "an R data file": rb"(RD[XA][23]\n)?X\n\0",
    "a Stata file": rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01",
    "an SPSS file": rb"\$FL[23]@",
    "a SAS file": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "ORC": rb"ORC\n?[\0-\x08\x0b-\x0c\x0e-\x1f]",
    "Avro": rb"Obj\x01",
    "Feather version 1": rb"FEA1\0",
    "an Arrow stream": rb"\xff\xff\xff\xff",
    "a shapefile": rb"\0\0\x27\x0a",
    "a PDF document": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "compressed with LZ4": rb"\x04\x22\x4d\x18",
    "a Git LFS pointer": rb"version https://git-lfs",
    "Matrix Market": rb"%%MatrixMarket",
    "ARFF": rb"(?i)(\s*+%.*\n)*+\s*@relation\s",
    "JSON": rb'\s*(\[\s*)?\{\s*"|\s*\[\s*\[',
    "HTML or XML": rb"(?i)\s*<(!doctype|html|\?xml|table)",
    "LIBSVM": rb"(#.*\n|[-+\d.,]++( \d+:\S+)? *\r?\n)*+[-+\d.,]++( (qid|\d+):[-+\d.eE]++){2}",
}


def reject_unsupported_format(file_name: str, prefix: bytes) -> None:
    """Raise if a file that begins with `prefix` has a known format that is not supported."""
    for format_name, pattern in _PATTERNS_BY_FORMAT.items():
        if re.match(pattern, prefix.removeprefix(b"\xef\xbb\xbf")):
            raise HpoError(
                f"{file_name} is {format_name}, which is not supported. Save its table as CSV, "
                "xlsx, Parquet or Feather."
            )
