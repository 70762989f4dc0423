"""bfloat16 conversions for Numba kernels.

Numba has no bfloat16, so kernels receive its bits as uint16 and accumulate in float32.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload


def to_float32(value: Any) -> np.float32:
    """Convert an element of a float32 or bfloat16 (uint16) array to float32."""
    raise TypeError("to_float32 can only be called from Numba-compiled code")


def cast_like(array: np.ndarray, value: Any) -> Any:
    """Convert a float32 `value` to the element type of `array`, rounding to nearest."""
    raise TypeError("cast_like can only be called from Numba-compiled code")


@overload(to_float32)
def _overload_to_float32(value):  # type: ignore[no-untyped-def]
    # No annotations: Numba requires this signature to equal those of the lambdas.
    if value == types.uint16:
        return lambda value: np.uint32(np.uint32(value) << np.uint32(16)).view(np.float32)
    return lambda value: value


@overload(cast_like)
def _overload_cast_like(array, value):  # type: ignore[no-untyped-def]
    def round_to_bfloat16(array, value):  # type: ignore[no-untyped-def]
        bits = np.float32(value).view(np.uint32)
        return np.uint16(np.uint32(bits + np.uint32(0x8000)) >> np.uint32(16))

    return round_to_bfloat16 if array.dtype == types.uint16 else lambda array, value: value
