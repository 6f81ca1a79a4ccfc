"""Arrays from files: .npy, .npz and ONNX tensors."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ir import Array, UserError
from passes.samples.slots import Slot, only_slot, require_inputs
from passes.support.store import Sample

_DAMAGE = (
    OSError,
    ValueError,
    TypeError,
    EOFError,
    RuntimeError,
    SyntaxError,
    TokenError,
    BadZipFile,
    zlib.error,
    DecodeError,
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = f"the file cannot be read as {path.suffix}: {getattr(error, 'strerror', None) or error}"
        raise UserError(cause, place=str(path), cure="Write the file again, or leave it out.") from None


class StoredArray:
    """An array in .npy format, whose rows can be read one at a time, from inside an archive too."""

    def __init__(self, stream: IO[bytes], place: str) -> None:
        self.stream = stream
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        self.shape, self.is_transposed, self.dtype = read_header(stream)
        if self.dtype.hasobject:
            cure = "Save plain arrays of numbers. Samples that differ in size go in a folder, one file each."
            raise UserError("the array holds pickled objects, which could run code if loaded", place=place, cure=cure)

    def whole(self) -> Array:
        return self._read(self.shape[::-1]).T if self.is_transposed else self._read(self.shape)

    def rows(self) -> Iterator[Array]:
        if self.is_transposed:  # no row is contiguous
            return iter(self.whole())
        return (self._read(self.shape[1:]) for _ in range(self.shape[0]))

    def _read(self, shape: tuple[int, ...]) -> Array:
        data, size = bytearray(), math.prod(shape) * self.dtype.itemsize
        while len(data) < size:  # in pieces, so that a damaged header cannot ask for all memory
            if not (piece := self.stream.read(min(size - len(data), 1 << 24))):
                raise EOFError("it is truncated")
            data += piece
        return np.frombuffer(data, self.dtype).reshape(shape)


@contextmanager
def _stored_arrays(path: Path, slots: Sequence[Slot]) -> Iterator[dict[str, StoredArray]]:
    with reading(path), ExitStack() as stack:
        streams: dict[str, IO[bytes]]
        if path.suffix.lower() == ".npy":
            streams = {only_slot(slots, "a .npy file", str(path)).name: stack.enter_context(path.open("rb"))}
        else:
            archive = stack.enter_context(ZipFile(path))
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            require_inputs(slots, list(members), str(path))
            streams = {
                slot.name: stack.enter_context(archive.open(members[slot.name]))
                for slot in slots
                if slot.name in members
            }
        yield {name: StoredArray(stream, f"{path}, array {name!r}") for name, stream in streams.items()}


def read_sample(path: Path, slots: Sequence[Slot]) -> Sample:
    """A .npy or .npz file that is one sample."""
    with _stored_arrays(path, slots) as arrays:
        return {name: array.whole() for name, array in arrays.items()}


def read_stack(path: Path, slots: Sequence[Slot]) -> Iterator[Sample]:
    """A .npy or .npz file whose first axis counts the samples."""
    with _stored_arrays(path, slots) as arrays:
        counts = {array.shape[:1] for array in arrays.values()}
        if len(counts) > 1 or () in counts:
            shapes = ", ".join(f"{name!r} is {list(array.shape)}" for name, array in arrays.items())
            cure = "Make the first axis of every array count the samples."
            raise UserError(f"the arrays do not hold one number of samples: {shapes}", place=str(path), cure=cure)
        for rows in zip(*(array.rows() for array in arrays.values())):
            yield dict(zip(arrays, rows))


def read_tensor(path: Path) -> tuple[str, Array]:
    """The name and the values of a serialised ONNX tensor."""
    with reading(path):
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if (
            tensor.data_location == onnx.TensorProto.EXTERNAL
            or tensor.data_type not in onnx.helper.get_all_tensor_dtypes()
        ):
            raise ValueError("it does not hold a tensor's values")
        return tensor.name, onnx.numpy_helper.to_array(tensor)
