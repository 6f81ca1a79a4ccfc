"""Where a run's outputs go: into the caller's arrays, or into memory that earlier results no longer need."""

import math
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runtime.errors import InputError
from runtime.inputs import Array
from runtime.manifest import Tensor

LARGE_BYTES = 1 << 17  # from here, the C library may map fresh pages for each array, and a run pays for every one
MOST_BLOCKS = 3  # a loop holds its last result while it computes the next


class Recycler:
    """Makes the large arrays of one output. A block is used again once no array views it."""

    def __init__(self) -> None:
        # The oldest first, each with a weak reference to the array that was made of it.
        self._blocks: deque[tuple[Array, weakref.ref[Array]]] = deque(maxlen=MOST_BLOCKS)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        count = math.prod(shape)
        if count * dtype.itemsize < LARGE_BYTES:
            return np.empty(shape, dtype)
        block = self._take_block(count * dtype.itemsize)
        # Every view of the result refers to this array, since what lies behind it is no array.
        owner = np.frombuffer(block.data, dtype, count)
        self._blocks.append((block, weakref.ref(owner)))
        return owner.reshape(shape)

    def _take_block(self, size: int) -> Array:
        for index, (block, owner) in enumerate(self._blocks):
            if owner() is None and size <= len(block) < 4 * size:
                del self._blocks[index]
                return block
        return np.empty(size + size // 8, np.uint8)  # with room for an output that grows from run to run


def check_targets(
    out: Mapping[str, Array], outputs: Sequence[Tensor], shapes: Mapping[str, tuple[int, ...]], inputs: Sequence[Array]
) -> None:
    """`shapes` has those of the outputs whose shapes are known before the run."""
    tensors = {tensor.name: tensor for tensor in outputs}
    if not isinstance(out, Mapping):
        raise InputError(f"out must be a dict with keys among {list(tensors)}, not a {type(out).__name__}")
    others = list(inputs)
    for name, array in out.items():
        if name not in tensors:
            raise InputError(f"{name!r} in out is not an output; the model gives {list(tensors)}")
        dtype, shape = tensors[name].dtype, shapes.get(name)
        if not isinstance(array, np.ndarray) or array.dtype != dtype or shape not in (None, array.shape):
            given = f"{array.dtype}{list(array.shape)}" if isinstance(array, np.ndarray) else type(array).__name__
            raise InputError(f"out[{name!r}] is {given}, but must be {dtype}{'' if shape is None else list(shape)}")
        if not array.flags.carray:
            raise InputError(f"out[{name!r}] must be contiguous, aligned and writable, as np.empty makes it")
        if any(np.may_share_memory(array, other) for other in others):
            raise InputError(f"out[{name!r}] overlaps an input or another output; give it memory of its own")
        others.append(array)


def check_room_for_most(out: Mapping[str, Array], outputs: Sequence[Tensor]) -> None:
    """For a stream, whose state has moved on by the time that a result turns out not to fit."""
    for tensor in outputs:
        if tensor.counted and tensor.name in out and out[tensor.name].nbytes < tensor.max_bytes:
            most = tensor.max_bytes // tensor.dtype.itemsize
            raise InputError(
                f"out[{tensor.name!r}] has {out[tensor.name].size} elements, but a stream needs room for the most "
                f"that a run can give, which is {most}"
            )


def start_of(array: Array, name: str, shape: tuple[int, ...]) -> Array:
    """The part of a caller's array that takes an output whose shape the run has just decided."""
    if array.size < math.prod(shape):
        raise InputError(f"out[{name!r}] has {array.size} elements, but the result has the shape {list(shape)}")
    return array.reshape(-1)[: math.prod(shape)].reshape(shape)
