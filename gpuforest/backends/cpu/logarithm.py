"""A logarithm that gives the same bits on every machine.

Twin: kernels/criteria.cuh
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

LN_2 = 0.6931471805599453
TWO_OVER_LN_2 = 2.8853900817779268


def log2(x: np.ndarray) -> NDArray[np.float64]:
    """The base-2 logarithm of positive numbers. It is finite at zero."""
    mantissa, exponent = np.frexp(x)
    small = mantissa < 0.75
    mantissa += mantissa * small
    z = (mantissa - 1) / (mantissa + 1)
    square = z * z
    series = np.full_like(z, 1 / 23)
    for odd in range(21, 0, -2):
        series *= square
        series += 1 / odd
    return (exponent - small) + z * series * TWO_OVER_LN_2


def x_log2_x(x: np.ndarray) -> NDArray[np.float64]:
    return x * log2(x)
