"""Checking a caller's arrays against the manifest. A run comes here only when they differ from the last run's."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from runtime.errors import InputError
from runtime.manifest import Manifest, Tensor

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
SEED = "octavo.seed"  # the input that the compiler adds to a model with random operators


def check_seed(seed: object) -> None:
    if seed is not None and not isinstance(seed, int | np.integer):
        if isinstance(seed, Mapping):
            raise InputError("the second argument is the seed, not a dict; give arrays for the outputs as out=...")
        raise InputError(f"the seed must be a whole number or None, not {seed!r}")


def with_seed(inputs: Mapping[str, Any], seed: int | None) -> Mapping[str, Any]:
    """The inputs of a random model. With no seed, among them or beside them, the system gives a new one."""
    if not isinstance(inputs, Mapping) or (seed is None and SEED in inputs):
        return inputs
    if seed is None:
        seed = int.from_bytes(os.urandom(8))
    return {**inputs, SEED: np.array(int(seed) % 2**64, np.uint64).view(np.int64)}


def checked_arrays(manifest: Manifest, inputs: Mapping[str, Any]) -> list[Array]:
    """In the model's order, dense and aligned."""
    names = [tensor.name for tensor in manifest.inputs]
    if not isinstance(inputs, Mapping):
        raise InputError(f"the inputs must be a dict with the keys {names}, not a {type(inputs).__name__}")
    for name, fixed in manifest.constants.items():
        if name in inputs and not _is_same(inputs[name], fixed):
            raise InputError(f"input {name!r} was fixed at {fixed} by 'constants' in the config; leave it out")
    inputs = {name: value for name, value in inputs.items() if name not in manifest.constants}
    if inputs.keys() != set(names):
        raise _names_error(manifest, names, list(inputs))
    return [_checked_array(tensor, inputs[tensor.name]) for tensor in manifest.inputs]


def given_sizes(manifest: Manifest, arrays: Sequence[Array]) -> list[int]:
    """A value for each of the manifest's sizes."""
    bounds = {size.name: size for size in manifest.sizes}
    found: dict[str, tuple[int, str]] = {}
    for tensor, array in zip(manifest.inputs, arrays):
        if array.ndim != len(tensor.shape):
            raise shape_error(tensor, array)
        for dim, length in zip(tensor.shape, array.shape):
            if isinstance(dim, str) and (size := bounds.get(dim)):
                if not size.low <= length <= size.high:
                    raise shape_error(tensor, array, f", with {dim} in {size.low}..{size.high}")
                first, source = found.setdefault(dim, (length, tensor.name))
                if first != length:
                    raise InputError(f"{dim} is {first} in input {source!r}, but {length} in input {tensor.name!r}")
    return [found[size.name][0] if size.name in found else size.low for size in manifest.sizes]


def shape_error(tensor: Tensor, array: Array, detail: str = "") -> InputError:
    expected = f"[{', '.join(map(str, tensor.shape))}]{detail}"
    message = f"input {tensor.name!r} has the shape {list(array.shape)}, but must be {expected}"
    if array.ndim == len(tensor.shape):
        message += "; for other sizes, set 'shapes' in the config and compile again"
    return InputError(message)


def _names_error(manifest: Manifest, wanted: Sequence[str], given: Sequence[str]) -> InputError:
    missing = [name for name in wanted if name not in given]
    unknown = [name for name in given if name not in wanted]
    causes = [f"{name!r} is missing" for name in missing] + [f"{name!r} is not an input" for name in unknown]
    message = f"{', '.join(causes)}; the model takes {wanted}"
    if any(name in manifest.state for name in missing):
        message += "; model.stream() supplies the state for you"
    elif any(name in manifest.state for name in unknown):
        message += "; a stream carries the state itself, and model.run takes yours"
    return InputError(message)


def _is_same(value: Any, fixed: Any) -> bool:
    """The manifest has the config's numbers, so a float is compared at the caller's precision."""
    array = np.asarray(value)
    wanted = np.asarray(fixed, array.dtype if array.dtype.kind == "f" else None)
    return np.array_equal(array.ravel(), wanted.ravel())


def _checked_array(tensor: Tensor, value: Any) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InputError(f"input {tensor.name!r} is not an array: {error}") from error
    if array.dtype != tensor.dtype:
        raise InputError(
            f"input {tensor.name!r} has the type {array.dtype}, but must be {tensor.dtype}; "
            f"convert it with np.asarray(value, np.{tensor.dtype})"
        )
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
