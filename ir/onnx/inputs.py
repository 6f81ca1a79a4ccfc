"""A model's inputs, and the sizes that the `shapes` setting gives their symbolic dimensions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

from ir.dims import Dim, symbol
from ir.errors import UserError, nearest
from ir.onnx.dtypes import SUPPORTED, numpy_type
from ir.tensors import TensorType

Shapes: TypeAlias = Mapping[str, Sequence[int | tuple[int, int]]]
_NO_NAMES = ("", "?", "None", "-1")  # what exporters write for "any size", which ties no two axes together


@dataclass(frozen=True)
class ModelInput:
    """`dims` has a number or a symbol's name for each axis, and is None if the model does not give the rank."""

    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | str, ...] | None


def model_inputs(model: onnx.ModelProto) -> list[ModelInput]:
    """What a caller must supply. An input that has an initializer is a constant."""
    graph = model.graph
    constants = {*(each.name for each in graph.initializer), *(each.values.name for each in graph.sparse_initializer)}
    return [_describe(each) for each in graph.input if each.name not in constants]


def input_types(inputs: list[ModelInput], shapes: Shapes) -> dict[str, TensorType]:
    declared = {each.name: each.dims for each in inputs}
    bounds: dict[str, tuple[int, int]] = {}
    for name, sizes in shapes.items():
        if name not in declared:
            cure = f"Use the name of an input, such as {nearest(name, declared)}."
            raise UserError(f"the model has no input named {name!r}", place="shapes", cure=cure)
        if (dims := declared[name]) is None:
            dims = declared[name] = tuple(_unnamed(name, axis) for axis in range(len(sizes)))
        _learn_bounds(bounds, name, dims, sizes)
    _require_bounds(declared, bounds)

    def sized(dim: int | str) -> Dim:
        return dim if isinstance(dim, int) else symbol(dim, *bounds[dim])

    return {each.name: TensorType(each.dtype, map(sized, declared[each.name] or ())) for each in inputs}


def _describe(info: onnx.ValueInfoProto) -> ModelInput:
    tensor = info.type.tensor_type
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes() or numpy_type(tensor.elem_type) not in SUPPORTED:
        cause = "the input is not a tensor of booleans, of 8- to 64-bit integers, or of float16, float32 or float64"
        raise UserError(cause, place=f"input {info.name!r}", cure="Export the model with inputs of those types.")

    def declared(axis: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return _unnamed(info.name, axis) if dim.dim_param in _NO_NAMES else str(dim.dim_param)

    dims = tuple(declared(axis, dim) for axis, dim in enumerate(tensor.shape.dim))
    return ModelInput(info.name, numpy_type(tensor.elem_type), dims if tensor.HasField("shape") else None)


def _unnamed(name: str, axis: int) -> str:
    return f"{name}[{axis}]"


def _learn_bounds(
    bounds: dict[str, tuple[int, int]], name: str, dims: tuple[int | str, ...], sizes: Sequence[int | tuple[int, int]]
) -> None:
    def conflict(cause: str, cure: str) -> UserError:
        return UserError(f"input {name!r} has shape [{', '.join(map(str, dims))}], {cause}", place="shapes", cure=cure)

    if len(sizes) != len(dims):
        raise conflict(f"but is given {len(sizes)} sizes", "Give a size or a range for each axis.")
    for axis, (dim, size) in enumerate(zip(dims, sizes)):
        span = (size[0], size[1]) if isinstance(size, Sequence) else (size, size)
        if not 0 <= span[0] <= span[1]:
            raise conflict(f"and {_spell(span)} is no size", "Write a size, or a range with its low end first.")
        if isinstance(dim, int) and span != (dim, dim):
            cure = f"Write {dim} there, or export the model with that axis dynamic."
            raise conflict(f"so axis {axis} cannot be {_spell(span)}", cure)
        if isinstance(dim, str) and bounds.setdefault(dim, span) != span:
            cure = "Axes with one name have one size: give them all the same size or range."
            raise conflict(f"and {dim!r} is given as both {_spell(bounds[dim])} and {_spell(span)}", cure)


def _require_bounds(declared: Mapping[str, tuple[int | str, ...] | None], bounds: dict[str, tuple[int, int]]) -> None:
    causes, lines = [], []
    for name, dims in declared.items():
        key = name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
        if dims is None:
            causes.append(f"input {name!r} has no declared shape")
            lines.append(f"  {key}: [...]")
        elif missing := [dim for dim in dims if isinstance(dim, str) and dim not in bounds]:
            shape = ", ".join(map(str, dims))
            causes.append(f"input {name!r} has shape [{shape}], with no size for {', '.join(map(repr, missing))}")
            example = (_spell(bounds.get(dim, (1, 1))) if isinstance(dim, str) else str(dim) for dim in dims)
            lines.append(f"  {key}: [{', '.join(example)}]")
    if causes:
        cure = ["Add this to the config, with your own sizes, or ranges such as 1..8:", "shapes:", *lines]
        raise UserError("\n".join(causes), place="the model's inputs", cure="\n".join(cure))


def _spell(span: tuple[int, int]) -> str:
    return str(span[0]) if span[0] == span[1] else f"{span[0]}..{span[1]}"
