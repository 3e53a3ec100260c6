"""Wide features: those whose cell is a text or a vector, and not one number.

A *block* holds one such feature for all rows. It is a (rows,) object array of texts, a C-ordered
(rows, width) float32 array, or a float32 SciPy `csr_array` with sorted indices.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from typing import Any, Literal

import numpy as np

Block = Any
BlockKind = Literal["text", "dense", "sparse"]

# Chinese, Japanese, Thai, Lao, Burmese and Khmer, which have no spaces between words.
UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_NON_WORD = re.compile(r"\W+")


@dataclass(frozen=True)
class WideRows:
    """The features of some rows of a table that has blocks. Indexing selects rows."""

    values: np.ndarray  # (rows, columns) the numbers, categories and dates
    blocks: dict[str, Block]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, selection: slice | np.ndarray) -> WideRows:
        blocks = {name: block[selection] for name, block in self.blocks.items()}
        return WideRows(self.values[selection], blocks)


def get_block_kind(block: Block) -> BlockKind:
    if not isinstance(block, np.ndarray):
        return "sparse"
    return "text" if block.dtype == object else "dense"


def concatenate_blocks(blocks: Sequence[Block]) -> Block:
    """Return the rows of all `blocks`, which are of one feature."""
    if get_block_kind(blocks[0]) == "sparse":
        return import_module("scipy.sparse").vstack(blocks, format="csr")
    return np.concatenate(blocks)


def count_row_entries(block: Block) -> np.ndarray:
    """Return the (rows,) numbers of characters or nonzero values. An empty row has 0."""
    match get_block_kind(block):
        case "text":
            return np.fromiter(map(len, block), np.intp, len(block))
        case "dense":
            return np.count_nonzero(block, axis=1)
        case "sparse":
            return np.diff(block.indptr)


def get_text_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing and punctuation."""
    return _NON_WORD.sub(" ", text.casefold()).strip() or text


def serialize_blocks(blocks: dict[str, Block]) -> dict[str, np.ndarray]:
    """Return the arrays of a dataset's `blocks`, or none if it has no blocks."""
    arrays = {"block_names": np.array(list(blocks))} if blocks else {}
    for index, block in enumerate(blocks.values()):
        arrays |= {f"block{index}_{name}": array for name, array in serialize_block(block).items()}
    return arrays


def deserialize_blocks(arrays: dict[str, np.ndarray], row_count: int) -> dict[str, Block]:
    """Invert `serialize_blocks`. `arrays` may have other entries."""
    blocks = {}
    for index, name in enumerate(map(str, arrays.get("block_names", ()))):
        blocks[name] = deserialize_block(select_arrays(arrays, f"block{index}_"))
        if blocks[name].shape[0] != row_count:
            raise ValueError(f"The block {name!r} has {blocks[name].shape[0]} of {row_count} rows.")
    return blocks


def select_arrays(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the arrays whose names start with `prefix`, by the rest of their names."""
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): arrays[name] for name in names}


def serialize_block(block: Block) -> dict[str, np.ndarray]:
    """Return arrays that need no pickle. Texts become UTF-8 bytes and their offsets."""
    match get_block_kind(block):
        case "text":
            encoded = [text.encode() for text in block]
            offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
            return {"utf8": np.frombuffer(b"".join(encoded), np.uint8), "offsets": offsets}
        case "dense":
            return {"vectors": block}
        case "sparse":
            return {
                "data": block.data,
                "indices": block.indices.astype(np.int32, copy=False),
                "indptr": block.indptr.astype(np.int64, copy=False),
                "shape": np.array(block.shape, np.int64),
            }


def deserialize_block(arrays: dict[str, np.ndarray]) -> Block:
    """Invert `serialize_block`. Inconsistent arrays raise `ValueError` or `LookupError`."""
    if "vectors" in arrays:
        return arrays["vectors"]
    if "utf8" in arrays:
        content, offsets = arrays["utf8"].tobytes(), arrays["offsets"].tolist()
        return np.array([content[start:stop].decode() for start, stop in pairwise(offsets)], object)
    from scipy.sparse import csr_array

    components = arrays["data"], arrays["indices"], arrays["indptr"]
    block = csr_array(components, shape=tuple(arrays["shape"].tolist()))
    block.check_format(full_check=True)  # compiled code does not check indices
    return block
