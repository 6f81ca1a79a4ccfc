"""Reductions along an axis, and pools."""

from ir import Dim, Node
from ir.dims import product
from ir.ops import Accumulate, ArgReduce, AveragePool, MaxPool, Reduce
from ir.tensors import CODE, FLOAT
from passes.codegen.lowerings.walks import (
    SINGLE,
    Axis,
    Walk,
    byte_strides,
    call_walks,
    instantiate,
    merged,
    number_type,
)
from passes.codegen.program import ALIGNMENT
from passes.codegen.step import Step, Value, lowering


@lowering(Reduce, ArgReduce, Accumulate, strided=True)
def along_axis(step: Step, node: Node, op: Reduce | ArgReduce | Accumulate) -> None:
    """The axis becomes the rows of a walk's planes. kernels/reduce.h has a function for each layout."""
    (x,), kind = node.inputs, step.type(node.inputs[0])
    axes = list(map(Axis, kind.shape, byte_strides(step, x), byte_strides(step, node.output)))
    rows = axes.pop(op.axis)
    *planes, columns = merged(axes) or [SINGLE]
    across = (columns.source, columns.target) == (kind.dtype.itemsize, step.type(node.output).dtype.itemsize)
    along = rows.source == kind.dtype.itemsize and not isinstance(op, Accumulate)
    layout = "across" if across else "along"
    family = {"Reduce": "reduce", "ArgReduce": "find", "Accumulate": "accumulate"}[op.kind]
    options = [f"COMBINE_{op.function.upper()}", *([int(op.last)] if isinstance(op, ArgReduce) else [])]
    if isinstance(op, Reduce) and op.function in ("max", "min") and kind.dtype.kind == "f":
        options = [f"COMBINE_{op.function.upper()}_OR_NAN"]
    if kind.dtype == FLOAT and (across or along):
        plane = (f"{family}_{layout}", *options)
    elif isinstance(op, Reduce) and op.function != "mean" and kind.dtype.kind != "f" and (across or along):
        plane = (f"reduce_integers_{layout}", number_type(kind), *options)
    elif kind.dtype == CODE and op.function == "mean" and (columns.source, columns.target) == (1, FLOAT.itemsize):
        plane = ("mean_codes_across", number_type(kind))
    else:
        plane = (f"{family}_numbers", number_type(kind), *options)
    walk = Walk("reduce", plane, step.at(x), step.at(node.output), [*planes, rows, columns], combines_rows=True)
    call_walks(step, [walk], work=kind.size * kind.dtype.itemsize // 12)


@lowering(MaxPool, AveragePool, strided=True)
def pool(step: Step, node: Node, op: MaxPool | AveragePool) -> None:
    (x,), kind, result = node.inputs, step.type(node.inputs[0]), step.type(node.output)
    name = f"{op.kind.removesuffix('Pool')}_{kind.dtype}".lower()

    def axis(index: int) -> Value:
        sizes: list[Dim] = [kind.shape[1 + index], result.shape[1 + index]]
        return [*sizes, op.kernel[index], op.strides[index], op.dilations[index], op.pads[index]]

    step.reserve_scratch(product(kind.shape[2:]) * result.dtype.itemsize + ALIGNMENT)
    step.call(
        "pool",
        work=result.size * result.dtype.itemsize * product(op.strides) * sum(op.kernel) // 48,
        label=f"pool {name}",
        row=instantiate(step, "pool_row", "pool_row", f"POOL_{name.upper()}", *op.kernel),
        source=step.at(x),
        target=step.at(node.output),
        images=kind.shape[0],
        channels=kind.channels,
        source_step=byte_strides(step, x)[2],
        target_step=byte_strides(step, node.output)[2],
        down=axis(0),
        across=axis(1),
    )
