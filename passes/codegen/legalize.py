"""The last rewrites, which leave only what lowering can handle."""

import itertools

from ir import Builder, Graph, Node, rewrite
from ir.ops import ELEMENTWISE, Convolution, Expand, Map, QConv, Recorded, Resample
from ir.ops.formula import Term, equal, formula, where
from ir.tensors import DOUBLE, FLOAT
from passes.codegen.reshaping import fill_panel, nest_concats, pool_in_stripes
from passes.codegen.stages import varying_axes


@formula
def plain_nan(x: Term) -> Term:
    """CPUs disagree on the sign and payload of the NaNs that they make."""
    return where(equal(x, x), x, float("nan"))


def with_plain_nans(graph: Graph) -> Graph:
    shown = set(graph.returned)  # the tensors whose bits reach the caller
    for node in reversed(graph.nodes):
        if node.output in shown:
            shown.update(node.op.moved(node.inputs))

    def settle_nans(builder: Builder, node: Node) -> str | None:
        dtype = graph.types[node.output].dtype
        if node.output not in shown or node.op.is_move or dtype not in (FLOAT, DOUBLE):
            return None
        if isinstance(node.op, Recorded):  # nothing may read one
            return None
        if isinstance(node.op, Resample):  # its kernel sees to that, since its results are often large
            return None
        result = builder.emit(node.op, *node.inputs)
        if dtype == FLOAT:
            return builder.map("PlainNan", result)
        is_number = builder.emit(Map("Equal"), result, result)
        return builder.emit(Map("Where"), is_number, result, builder.constant(float("nan"), DOUBLE))

    return rewrite(graph, settle_nans)


def legalize(graph: Graph) -> Graph:
    needed = _expand_scattered_operands, _skip_empty_sums, _fix_channels
    return rewrite(graph, *needed, fill_panel, nest_concats(), pool_in_stripes)


def _skip_empty_sums(builder: Builder, node: Node) -> str | None:
    """A convolution of no channels gives its bias."""
    if not isinstance(node.op, Convolution) or builder.types[node.inputs[1]].size != 0:
        return None
    result = node.op.infer(*(builder.types[name] for name in node.inputs))
    return builder.emit(Expand(result.shape), node.inputs[3 if isinstance(node.op, QConv) else 2])


def _fix_channels(builder: Builder, node: Node) -> str | None:
    """Convolutions are laid out for their count of channels, so a symbolic one becomes that of the weights."""
    if not isinstance(node.op, Convolution):
        return None
    x, weights, *others = node.inputs
    fixed = builder.reshape(x, (*builder.shape(x)[:-1], builder.shape(weights)[-1] * node.op.groups))
    return None if fixed == x else builder.emit(node.op, fixed, weights, *others)


def _expand_scattered_operands(builder: Builder, node: Node) -> str | None:
    """A stage can follow an operand that varies along one stretch of the leading axes, but not along two."""
    if not isinstance(node.op, ELEMENTWISE) or len({x for x in map(builder.shape, node.inputs) if len(x) > 1}) < 2:
        return None
    shape = node.op.infer(*(builder.types[name] for name in node.inputs)).shape

    def followable(name: str) -> str:
        own = builder.shape(name)
        varies = [each for each, dim in zip(varying_axes(own, shape)[:-1], shape) if dim != 1]
        stretches = sum(key for key, _ in itertools.groupby(varies))
        return name if stretches <= 1 else builder.emit(Expand((*shape[:-1], own[-1])), name)

    inputs = tuple(map(followable, node.inputs))
    return None if inputs == node.inputs else builder.emit(node.op, *inputs)
