"""Carrying a gradient back through one node, well enough to tell which layers matter."""

from collections.abc import Iterator, Sequence

import numpy as np

from ir import Array, Graph, Node
from ir.dims import value_of
from ir.ops import Control
from ir.tensors import FLOAT
from passes.calibration import control
from passes.evaluation.tracer import Trace


def needs(node: Node) -> Sequence[str]:
    """The tensors whose values the gradient depends on."""
    if isinstance(node.op, Control):
        return control.needs(node)
    return node.op.gradient_needs(node.inputs, node.output)


def shape_in(trace: Trace, graph: Graph, tensor: str) -> tuple[int, ...]:
    return tuple(value_of(dim, trace.sizes) for dim in graph.types[tensor].shape)


def pull_back(
    graph: Graph, node: Node, trace: Trace, gradient: Array, wanted: Sequence[bool], rng: np.random.Generator
) -> Iterator[tuple[str, Array]]:
    """The gradient at each wanted float input of a node, from that at its output."""

    def value(name: str) -> Array:
        """Where it was not needed, only its shape is right."""
        known = trace.values.get(name)
        return np.broadcast_to(np.float32(0), shape_in(trace, graph, name)) if known is None else known

    if isinstance(node.op, Control):
        for name, passed in control.pull_back(graph, node, trace, gradient, rng):
            yield name, np.resize(passed, shape_in(trace, graph, name))
        return
    op, inputs, output = node.op.at(trace.sizes), [value(name) for name in node.inputs], value(node.output)
    for index, (name, x) in enumerate(zip(node.inputs, inputs)):
        if wanted[index] and graph.types[name].dtype == FLOAT:
            if not x.size or not gradient.size:
                yield name, np.zeros(x.shape, FLOAT)
            elif (pulled := op.gradient(index, gradient, inputs, output)) is None:
                yield name, _guess(gradient, x, output, rng)
            else:
                yield name, _summed_to(x.shape, np.asarray(pulled, FLOAT))


def _guess(gradient: Array, x: Array, output: Array, rng: np.random.Generator) -> Array:
    """With no rule for an operator, suppose that it keeps the ratio of noise to signal."""
    gain = np.mean(np.square(output)) / (np.mean(np.square(x)) + 1e-30) if x.any() else 1
    return rng.standard_normal(x.shape, FLOAT) * np.float32(np.sqrt(np.square(gradient).sum() * gain / x.size))


def _summed_to(shape: tuple[int, ...], gradient: Array) -> Array:
    """Undo broadcasting."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return (gradient.sum(axes) if axes else gradient).reshape(shape)
