"""Loading of `torch.save` files without arbitrary code execution."""

import argparse
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vote2cap.errors import InputError
from vote2cap.files import check_file

MAX_BYTES = 8 * 2**30

_REBUILD_SCALAR: Any = np.float64(0).__reduce__()[0]
# Side-effect-free types that research checkpoints store with their weights.
_SAFE_GLOBALS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *(type(np.dtype(code)) for code in ("f4", "f8", "i4", "i8", "?")),
    _REBUILD_SCALAR,
    (_REBUILD_SCALAR, "numpy.core.multiarray.scalar"),  # its name before NumPy 2
]


def read_torch_file(path: Path) -> Any:
    """Load `path` on the CPU with `weights_only=True`, or raise InputError."""
    check_file(path, MAX_BYTES)
    try:
        with torch.serialization.safe_globals(_SAFE_GLOBALS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a corrupted file can raise any exception
        if match := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(f"{path}: unsafe pickle: loading it would call {match[1]}") from None
        raise InputError(f"{path}: not a PyTorch checkpoint, or truncated") from None
