"""ONNX's element types, and the ones that stand for them inside a graph."""

from typing import Any

import numpy as np
import onnx

from ir.tensors import FLOAT

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SUPPORTED = frozenset(map(np.dtype, ("bool", "float16", "float32", "float64", *_INTEGERS)))


def numpy_type(element_type: int) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(element_type)


def computed_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Arithmetic on floats of 16 bits is done in float32."""
    return FLOAT if dtype.name in ("float16", "bfloat16") else dtype


def extremes(dtype: np.dtype[Any]) -> tuple[float, float]:
    return (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
