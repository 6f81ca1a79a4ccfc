"""A model's inputs, and the sizes that the `shapes` setting gives their symbolic dimensions."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import onnx

from ir.dims import Dim, symbol
from ir.errors import UserError, nearest
from ir.onnx.dtypes import SUPPORTED, numpy_type
from ir.tensors import Array, TensorType

Shapes: TypeAlias = Mapping[str, Sequence[int | tuple[int, int]]]
_NO_NAMES = ("", "?", "None", "-1")  # what exporters write for "any size", which ties no two axes together


@dataclass(frozen=True)
class ModelInput:
    """`dims` has a number or a symbol's name for each axis, and is None if the model does not give the rank."""

    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | str, ...] | None
    default: onnx.TensorProto | None = None


def model_inputs(model: onnx.ModelProto) -> list[ModelInput]:
    """What a caller must supply."""
    graph = model.graph
    constants = {*(each.name for each in graph.initializer), *(each.values.name for each in graph.sparse_initializer)}
    depths = _cache_depths(graph)
    return [_with_depth(describe_input(each), depths) for each in graph.input if each.name not in constants]


def _cache_depths(graph: onnx.GraphProto) -> dict[str, int]:
    """The depth of a head, by cache. ONNX Runtime's GenAI builder declares it symbolic, though only one size works."""
    caches_at = {"GroupQueryAttention": slice(3, 5), "MultiHeadAttention": slice(6, 8)}
    declared = {info.name: info.type.tensor_type.shape.dim for info in (*graph.value_info, *graph.output)}
    depths: dict[str, int] = {}
    for node in graph.node:
        if node.op_type in caches_at and node.output and (dims := declared.get(node.output[0])):
            heads = next((attribute.i for attribute in node.attribute if attribute.name == "num_heads"), 0)
            if heads > 0 and dims[-1].dim_value > 0:
                depths |= dict.fromkeys(node.input[caches_at[node.op_type]], dims[-1].dim_value // heads)
    return depths


def _with_depth(declared: ModelInput, depths: Mapping[str, int]) -> ModelInput:
    if declared.name in depths and declared.dims and isinstance(declared.dims[-1], str):
        return replace(declared, dims=(*declared.dims[:-1], depths[declared.name]))
    return declared


def optional_inputs(model: onnx.ModelProto) -> list[ModelInput]:
    """Those that have an initializer, which is their default."""
    if model.ir_version < 4:  # until then, every weight had to be listed as an input
        return []
    defaults = {each.name: each for each in model.graph.initializer}
    listed = (each for each in model.graph.input if each.name in defaults and _is_supported(each))
    return [replace(describe_input(each), default=defaults[each.name]) for each in listed]


def constant_inputs(inputs: Sequence[ModelInput], values: Mapping[str, Any]) -> dict[str, Array]:
    """The `constants` setting, in the inputs' types."""
    by_name = {each.name: each for each in inputs}
    _require_names(values, by_name, "constants")
    return {name: _constant(by_name[name], value) for name, value in values.items()}


@dataclass
class _Size:
    """Axes of one name that nothing shows to differ."""

    name: str
    span: tuple[int, int] | None
    seen: list[int] = field(default_factory=list)  # in each sample

    @property
    def dim(self) -> Dim:
        low, high = self.span or (0, 0)
        typical = min(max(statistics.median_low(self.seen), low), high) if self.seen else None
        return symbol(self.name, low, high, typical)


def input_types(
    inputs: Sequence[ModelInput], shapes: Shapes, samples: Sequence[Mapping[str, Array]] = ()
) -> dict[str, TensorType]:
    """Axes of one name share a symbol, unless `shapes` or the samples give them different sizes."""
    declared = {each.name: each.dims for each in inputs}
    _require_names(shapes, declared, "shapes")
    spans = {}
    for name, sizes in shapes.items():
        if (dims := declared[name]) is None:
            dims = declared[name] = tuple(_unnamed(name, axis) for axis in range(len(sizes)))
        spans[name] = _spans(name, dims, sizes)
    has_ranges = any(low < high for each in spans.values() for low, high in each)
    seen = [{name: value.shape for name, value in sample.items()} for sample in (samples if has_ranges else ())]
    namesakes: dict[str, list[_Size]] = {}

    def size_of(name: str, axis: int, dim: str) -> _Size:
        span = spans[name][axis] if name in spans else None
        sizes = [each[name][axis] for each in seen]
        for size in namesakes.setdefault(dim, []):
            if span in (None, size.span) and sizes == size.seen:
                return size
        namesakes[dim].append(_Size(_unnamed(name, axis) if namesakes[dim] else dim, span, sizes))
        return namesakes[dim][-1]

    axes: dict[str, list[int | _Size]] = {}
    for name in sorted(declared, key=lambda name: name not in spans):  # those with spans lend them to the others
        dims = declared[name] or ()
        axes[name] = [dim if isinstance(dim, int) else size_of(name, axis, dim) for axis, dim in enumerate(dims)]
    _require_bounds(declared, axes)
    return {x.name: TensorType(x.dtype, (n if isinstance(n, int) else n.dim for n in axes[x.name])) for x in inputs}


def _require_names(setting: Mapping[str, Any], inputs: Mapping[str, Any], place: str) -> None:
    for name in setting:
        if name not in inputs:
            cure = f"Use the name of an input, such as {nearest(name, inputs)}."
            raise UserError(f"the model has no input named {name!r}", place=place, cure=cure)


def _constant(target: ModelInput, value: Any) -> Array:
    def refusal(cause: str) -> UserError:
        kind = f"{target.dtype}[{', '.join(map(str, target.dims or ()))}]"
        cure = "Give a number, `true` or `false` with no quotes, or nested lists of the input's shape."
        return UserError(f"input {target.name!r} is {kind}, but {cause}", place="constants", cure=cure)

    try:
        given = np.asarray(value)
    except ValueError:  # its lists differ in length
        raise refusal(f"{value!r} is no array of numbers") from None
    if given.dtype.kind not in "biuf":
        raise refusal(f"{value!r} is no array of numbers")
    with np.errstate(all="ignore"):
        array = given.astype(target.dtype)
    is_changed = np.isinf(array) != np.isinf(given) if target.dtype.kind == "f" else array != given
    if is_changed.any():
        raise refusal(f"that type cannot hold {value!r}")
    if target.dims is None:
        return array
    if array.size == 1:
        array = array.reshape([1] * len(target.dims))
    has_fixed_sizes = all(size == dim for size, dim in zip(array.shape, target.dims) if isinstance(dim, int))
    if array.ndim != len(target.dims) or not has_fixed_sizes:
        raise refusal(f"its value has the shape {list(given.shape)}")
    return array


def _is_supported(info: onnx.ValueInfoProto) -> bool:
    kind = info.type.tensor_type.elem_type
    return kind in onnx.helper.get_all_tensor_dtypes() and numpy_type(kind) in SUPPORTED


def describe_input(info: onnx.ValueInfoProto) -> ModelInput:
    tensor = info.type.tensor_type
    if not _is_supported(info):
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


def _spans(name: str, dims: tuple[int | str, ...], sizes: Sequence[int | tuple[int, int]]) -> list[tuple[int, int]]:
    def conflict(cause: str, cure: str) -> UserError:
        return UserError(f"input {name!r} has shape [{', '.join(map(str, dims))}], {cause}", place="shapes", cure=cure)

    if len(sizes) != len(dims):
        raise conflict(f"but is given {len(sizes)} sizes", "Give a size or a range for each axis.")
    spans = [(size[0], size[1]) if isinstance(size, Sequence) else (size, size) for size in sizes]
    for axis, (dim, span) in enumerate(zip(dims, spans)):
        if not 0 <= span[0] <= span[1]:
            raise conflict(f"and {_spell(span)} is no size", "Write a size, or a range with its low end first.")
        if isinstance(dim, int) and span != (dim, dim):
            cure = f"Write {dim} there, or export the model with that axis dynamic."
            raise conflict(f"so axis {axis} cannot be {_spell(span)}", cure)
    return spans


def _require_bounds(
    declared: Mapping[str, tuple[int | str, ...] | None], axes: Mapping[str, list[int | _Size]]
) -> None:
    causes, lines = [], []
    for name, dims in declared.items():
        key = name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
        if dims is None:
            causes.append(f"input {name!r} has no declared shape")
            lines.append(f"  {key}: [...]")
        elif missing := [size.name for size in axes[name] if isinstance(size, _Size) and not size.span]:
            shape = ", ".join(map(str, dims))
            causes.append(f"input {name!r} has shape [{shape}], with no size for {', '.join(map(repr, missing))}")
            example = (_spell(size.span or (1, 1)) if isinstance(size, _Size) else str(size) for size in axes[name])
            lines.append(f"  {key}: [{', '.join(example)}]")
    if causes:
        cure = ["Add this to the config, with your own sizes, or ranges such as 1..8:", "shapes:", *lines]
        raise UserError("\n".join(causes), place="the model's inputs", cure="\n".join(cure))


def _spell(span: tuple[int, int]) -> str:
    return str(span[0]) if span[0] == span[1] else f"{span[0]}..{span[1]}"
