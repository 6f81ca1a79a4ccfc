"""Seeded random ONNX graphs, grown node by node with ONNX Runtime's answers in hand."""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from ir.onnx.reading import all_nodes
from tests.cases.builder import Graph
from tests.support.onnx_text import plain_session

OPSETS = [helper.make_opsetid("", 20), helper.make_opsetid("own", 1)]
MOST_ELEMENTS, LARGEST = 30_000, 1e4
NOISE, TOLERANCE = 1e-6, 1e-4  # as shares of a tensor's scale
SHAKES = 4  # a single one may by luck leave a near tie alone
_REFUSALS = (ort_errors.Fail, ort_errors.InvalidArgument, ort_errors.NotImplemented, ort_errors.RuntimeException)


class Unfit(Exception):
    """What was drawn does not suit the tensor at hand."""


def need(condition):
    if not condition:
        raise Unfit


def scale_of(array):
    return np.abs(np.float64(array)).max(initial=0.01)


@dataclass(frozen=True)
class Known:
    """A tensor's value, and what it might be if every operator before it had rounded badly."""

    value: np.ndarray
    shaken: list[np.ndarray]


class RandomModel(Graph):
    """One graph for each seed, side by side in one model. A graph depends on its own seed alone."""

    def __init__(self, seeds, recipes):
        super().__init__(np.random.default_rng())
        self.known, self.shapes, self.seed_of = {}, {}, {}
        self.is_in_block = False
        self.optional = []  # inputs that keep their defaults
        for seed in seeds:
            self.rng, self.pool = np.random.default_rng(seed), []
            self._grow(seed, recipes)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, x):
        return self.known[x].value.shape

    def fresh(self, shape, symbolic=()):
        """A new input. Symbolic axes get bounds around their size."""
        name = f"x{len(self.inputs)}"
        self.input(name, tuple(shape), symbols={axis: f"{name}_{axis}" for axis in symbolic})
        value = self.inputs[name].draw(self.rng, 1)[0, ...]
        self.known[name] = Known(value, [value] * SHAKES)
        self.shapes[name] = [f"{size - 1}..{size + 3}" if axis in symbolic else size for axis, size in enumerate(shape)]
        return name

    def node(self, kind, args, outs, **attrs):
        if self.is_in_block:
            return super().node(kind, args, outs, **attrs)
        return self.block(lambda: Graph.node(self, kind, args, outs, **attrs))

    def block(self, fill):
        """Add the nodes that `fill` adds, with no shaking between them. It returns the names of its results.

        Refuses them if they are invalid, large, or so ill-conditioned that two right answers could differ.
        """
        first_node, first_constant = len(self.nodes), len(self.constants)
        self.is_in_block = True
        try:
            outs = fill()
        finally:
            self.is_in_block = False
        nodes = self.nodes[first_node:]
        feeds = {name: self.known[name] for node in all_nodes(nodes) for name in node.input if name in self.known}
        values = _run(nodes, outs, self.constants[first_constant:], self.functions, feeds, self.rng)
        for name, value, *shaken in zip(outs, *values):
            need(0 < value.size <= MOST_ELEMENTS and value.ndim <= 6 and scale_of(value) < LARGEST)
            need(all(each.shape == value.shape for each in shaken))
            need(np.abs(np.float64(value) - shaken).max() <= TOLERANCE * scale_of(value))
            self.known[name] = Known(value, shaken)
        return outs

    def _grow(self, seed, recipes):
        batch, channels, side = self.pick(1, 1, 2, 3), self.pick(1, 3, 4, 8, 16, 20, 32), self.between(3, 16)
        picture = (batch, channels, side, self.between(3, 16))
        shape = self.pick(picture, picture, picture, (batch, side, 2 * channels), (side, channels), (*picture, 2))
        loose = [axis for axis in (0, 2, 3) if axis < len(shape) and shape[axis] > 2 and self.rng.random() < 0.15]
        first, wanted = len(self.nodes), self.between(2, 7)
        self.pool.append(self.fresh(shape, loose))
        while len(self.pool) <= wanted:
            marks = len(self.nodes), len(self.constants), len(self.inputs), len(self.functions)
            try:
                result = self.pick(*recipes)(self, self.pick(self.pool[-1], self.pool[-1], self.pick(*self.pool)))
                need(self.known[result].value.dtype == np.float32 and self.shape(result))
                self.pool.append(result)
            except Unfit:
                del self.nodes[marks[0] :], self.constants[marks[1] :], self.functions[marks[3] :]
                for name in list(self.inputs)[marks[2] :]:
                    del self.inputs[name], self.shapes[name]
        read = {name for node in all_nodes(self.nodes[first:]) for name in node.input}
        made = [name for node in self.nodes[first:] for name in node.output if name in self.known]
        self.seed_of |= {name: seed for name in made if name not in read or self.rng.random() < 0.1}

    def finished(self):
        stored = {each.name: each for each in self.constants}
        optional = (stored[name] for name in dict.fromkeys(self.optional) if name in stored)
        inputs = [spec.info for spec in self.inputs.values()]
        inputs += [helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in optional]
        return _model(self.nodes, inputs, self.seed_of, self.constants, self.functions)

    def feed(self):
        return {name: self.known[name].value for name in self.inputs}


def _model(nodes, inputs, outputs, constants, functions):
    """The outputs have no types, since ONNX's own inference fails on some of these graphs."""
    graph = helper.make_graph(nodes, "random", inputs, map(helper.make_empty_tensor_value_info, outputs), constants)
    return helper.make_model(graph, opset_imports=OPSETS, ir_version=9, functions=functions)


def _run(nodes, outputs, constants, functions, feeds, rng):
    """The nodes' results from their operands' values, and from each set of their shaken ones."""
    inputs = [
        helper.make_tensor_value_info(name, numpy_helper.from_array(x.value).data_type, x.value.shape)
        for name, x in feeds.items()
    ]

    def shake(x):
        return np.asarray(x + NOISE * scale_of(x) * rng.uniform(-1, 1, x.shape), x.dtype) if x.dtype.kind == "f" else x

    try:
        called = [each for each in functions if any(node.op_type == each.name for node in nodes)]
        session = plain_session(_model(nodes, inputs, outputs, constants, called))
        values = session.run(None, {name: x.value for name, x in feeds.items()})
        trials = ({name: shake(x.shaken[turn]) for name, x in feeds.items()} for turn in range(SHAKES))
        return values, *(session.run(None, trial) for trial in trials)
    except _REFUSALS:
        raise Unfit from None
