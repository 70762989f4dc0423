"""Vocabulary filter for METEOR's paraphrase table.

Java takes many seconds to load all five million entries, and a corpus uses few of them.
"""

import gzip
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BLOCK_BYTES = 2**22


def write_paraphrases(table_path: Path, words: Collection[str], output_path: Path) -> None:
    """Copy the entries of `table_path` that contain only `words` to `output_path`, in order."""
    vocabulary, remainder = pa.array(words, pa.string()), b""
    with pa.input_stream(table_path) as source, gzip.open(output_path, "wb", 0) as target:
        while block := source.read(_BLOCK_BYTES):
            block = remainder + block
            # An entry is three lines: a probability and two phrases.
            line_ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
            offsets = np.r_[0, line_ends[: len(line_ends) // 3 * 3]].astype(np.int32)
            buffers = pa.py_buffer(offsets), pa.py_buffer(block)
            lines = pa.StringArray.from_buffers(len(offsets) - 1, *buffers)
            target.write("".join(_filter_entries(lines, vocabulary).to_pylist()).encode())
            remainder = block[offsets[-1] :]


def _filter_entries(lines: pa.Array, vocabulary: pa.Array) -> pa.Array:
    """Return the `lines` of the entries whose two phrases are both in `vocabulary`."""
    # The table is sorted by first phrase, so run-length encoding checks each phrase only once.
    first_phrases = pc.run_end_encode(lines.take(np.arange(1, len(lines), 3)))
    run_lengths = np.diff(first_phrases.run_ends, prepend=0)
    keep = _is_in_vocabulary(first_phrases.values, vocabulary).repeat(run_lengths)
    starts = 3 * np.flatnonzero(keep)
    starts = starts[_is_in_vocabulary(lines.take(starts + 2), vocabulary)]
    return lines.take((starts[:, None] + np.arange(3)).ravel())


def _is_in_vocabulary(phrases: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """Return a mask of the `phrases` whose words are all in `vocabulary`.

    Words with characters outside a-z are rare, and always pass.
    """
    words = pc.ascii_split_whitespace(phrases)
    is_unknown = pc.and_not(pc.ascii_is_alpha(words.values), pc.is_in(words.values, vocabulary))
    mask = np.ones(len(phrases), bool)
    mask[pc.list_parent_indices(words).filter(is_unknown).to_numpy()] = False
    return mask
