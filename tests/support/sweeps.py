"""Compares compiled kernels with their numpy meanings. Many cases share one graph, since compiling takes the time."""

from unittest import mock

import numpy as np

import passes.bundle
from ir import Builder, TensorType, interpret
from ir.dims import symbol, symbols_in, value_of
from ir.ops import Concat, Expand
from passes.codegen import fold_scales
from tests.support.canary import guarding_scratch

SPECIAL_FLOATS = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 3e38, -3e38, 1e-40])


def ordinary(rng, dtype, shape):
    """Floats near 1 in size; integers from their whole range."""
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rng.integers(least, most, shape, dtype, endpoint=True)


def extreme(rng, dtype, shape):
    """Many ties, and the ends of the type."""
    if dtype.kind == "b":
        return ordinary(rng, dtype, shape)
    ends = SPECIAL_FLOATS if dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    few = rng.permutation(np.array(ends, dtype))[: rng.integers(1, len(ends) + 1)]
    return np.where(rng.random(shape) < rng.choice([0.1, 0.5, 1]), rng.choice(few, shape), ordinary(rng, dtype, shape))


class Sweep(Builder):
    """Make inputs with `data`, pass results to `expect`, then `check`."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.makers, self.tolerances, self.results = {}, {}, {}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self, low, high):
        """One of low..high; now and then, a symbol with those bounds."""
        if self.rng.random() < 0.8:
            return int(self.rng.integers(low, high + 1))
        return symbol(f"n{low}_{high}", low, high)

    def data(self, dtype, shape, values=ordinary):
        """A new input. `values(rng, dtype, shape)` fills it for each run."""
        name = self.input(f"x{len(self.inputs)}", TensorType(dtype, shape))
        self.makers[name] = values
        return name

    def strided_data(self, dtype, shape, values=ordinary):
        """Like `data`, but half of the time a range of a wider input's channels, which lowering makes a view."""
        if not shape or not isinstance(shape[-1], int) or self.pick(False, True):
            return self.data(dtype, shape, values)
        return self.slice(self.data(dtype, (*shape[:-1], shape[-1] + 3), values), len(shape) - 1, 1, shape[-1])

    def expect(self, tensor, tolerance=0):
        """The C must give what numpy does, within a share of the largest finite value."""
        node = self.producer(tensor)
        name = f"{len(self.results)}: {node.op} of {[self.types[x] for x in node.inputs]}" if node else tensor
        self.results[name], self.tolerances[name] = tensor, tolerance

    def expect_strided(self, tensor, tolerance=0):
        """Like `expect`, but half of the time the result is computed into the channels of a Concat."""
        kind, node = self.types[tensor], self.producer(tensor)
        if node and kind.rank and self.pick(False, True):
            name = f"{len(self.results)}: joined {node.op} of {[self.types[x] for x in node.inputs]}"
            edge = self.emit(Expand((*kind.shape[:-1], 1)), self.data(kind.dtype, ()))
            self.results[name], self.tolerances[name] = self.emit(Concat(kind.rank - 1), edge, tensor, edge), tolerance
        else:
            self.expect(tensor, tolerance)

    def samples(self):
        """Inputs with every symbol at its largest, at its smallest, and between."""
        symbols = symbols_in(dim for name in self.inputs for dim in self.shape(name))
        choices = [lambda s: s.high, lambda s: s.low, lambda s: int(self.rng.integers(s.low, s.high + 1))]
        for choose in choices if symbols else choices[:1]:
            sizes = {each.name: choose(each) for each in symbols}
            yield {name: self._make(name, sizes) for name in self.inputs}

    def check(self, threads=(1, 3)):
        """Every count of threads must also give the same bytes."""
        graph = self.finish(self.results)
        # Threads share even these small steps.
        with mock.patch("passes.codegen.step.PARALLEL_CYCLES", -1), guarding_scratch():
            first, *others = (passes.bundle.load_graph(graph, threads=count) for count in threads)
        for inputs in self.samples():
            actual = first.run(inputs)
            for name, wanted in interpret(fold_scales(graph), inputs).items():
                assert_agree(actual[name], wanted, self.tolerances[name], name)
            for model in others:
                assert [name for name, x in model.run(inputs).items() if x.tobytes() != actual[name].tobytes()] == []

    def _make(self, name, sizes):
        kind = self.types[name]
        shape = tuple(value_of(dim, sizes) for dim in kind.shape)
        return np.asarray(self.makers[name](self.rng, kind.dtype, shape), kind.dtype)


def assert_agree(actual, wanted, tolerance, label):
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), label
    if tolerance and wanted.dtype.kind == "f":
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * largest, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, wanted, err_msg=label)
