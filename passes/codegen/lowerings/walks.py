"""Strided walks over a source and a target, which copies and reductions are made of. See kernels/walk.h."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ir import Dim, TensorType
from ir.dims import highest, lowest, product
from passes.codegen.step import Address, Code, Step, Table, Value

BOX_RANK = 3
CACHE_LINE = 64


class Axis(NamedTuple):
    """How many elements, and the bytes from one to the next in the source and in the target."""

    size: Dim
    source: Dim
    target: Dim


SINGLE = Axis(1, 0, 0)


@dataclass(frozen=True)
class Walk:
    """`plane` names a C function of the last two axes, with its constant arguments; `header` defines it."""

    header: str
    plane: tuple[object, ...]
    source: Address
    target: Address
    axes: Sequence[Axis]
    combines_rows: bool = False  # then they cannot be shared between threads


def byte_strides(step: Step, tensor: str) -> list[Dim]:
    kind = step.type(tensor)
    row = step.stride(tensor) * kind.dtype.itemsize
    leading = [row * product(kind.shape[axis + 1 : -1]) for axis in range(kind.rank - 1)]
    return [*leading, kind.dtype.itemsize][: kind.rank]


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """The same walk in as few axes as possible."""
    result: list[Axis] = []
    for axis in (each for each in axes if each.size != 1):
        if result and (result[-1].source, result[-1].target) == (axis.size * axis.source, axis.size * axis.target):
            axis = axis._replace(size=result.pop().size * axis.size)
        result.append(axis)
    return result


def number_type(kind: TensorType) -> str:
    """See kernels/numbers.h."""
    letter = "d" if kind.dtype == "float64" else kind.dtype.kind
    return f"NUMBER_TYPE('{letter}', {kind.dtype.itemsize})"


def instantiate(step: Step, typedef: str, header: str, *arguments: object) -> Code:
    """A variant from the macro that is named as its type is, but in capitals."""
    listed = ", ".join(map(str, arguments))
    return step.variant(typedef, f'#include "kernels/{header}.h"\n{typedef.upper()}(NAME, {listed})\n')


def call_walks(step: Step, walks: Sequence[Walk], work: Dim) -> None:
    """One step, whose walks write to different places."""
    walks = [walk for walk in walks if all(axis.size != 0 for axis in _shareable(walk).values())]
    if walks:
        label = "+".join(dict.fromkeys(str(walk.plane[0]) for walk in walks))
        jobs = Table("walk_job", [_job(step, walk) for walk in walks])
        step.call("walk", work=work, label=label, jobs=jobs, count=len(walks))


def _padded(walk: Walk) -> list[Axis]:
    return [SINGLE] * (BOX_RANK - len(walk.axes)) + list(walk.axes)


def _shareable(walk: Walk) -> dict[int, Axis]:
    axes = _padded(walk)
    return {index: axis for index, axis in enumerate(axes) if not (walk.combines_rows and index == len(axes) - 2)}


def _grain(axis: Axis) -> int:
    """Threads should not share cache lines, nor cut vectors."""
    return CACHE_LINE if 0 < highest(axis.target) < CACHE_LINE else 1


def _job(step: Step, walk: Walk) -> Value:
    axes, shareable = _padded(walk), _shareable(walk)

    def evenness(index: int) -> list[int]:
        """The outermost axis wins among those that are long enough to cut evenly."""
        return [min(16, bound(axes[index].size) // _grain(axes[index])) for bound in (lowest, highest)]

    shared = max(shareable, key=evenness)
    run = instantiate(step, "box_kernel", walk.header, *walk.plane)
    return [run, walk.source, walk.target, Table("walk_axis", axes), len(axes), shared, _grain(axes[shared])]
