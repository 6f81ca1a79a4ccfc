"""What the samples show: which inputs never vary, and how large the sizes get that values decide."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from ir import ops
from ir.errors import GraphError
from ir.graph import SEED, Graph
from ir.interpret import interpret
from ir.regions import has_control_flow
from ir.tensors import Array, TensorType

LARGEST_SETTING = 16  # elements; an input with more is data, even if every sample has the same


def steady_value(name: str, kind: TensorType, samples: Sequence[Mapping[str, Array]]) -> Array | None:
    """The value that all samples give a small input."""
    if not samples or name not in samples[0] or not kind.is_static or samples[0][name].size > LARGEST_SETTING:
        return None
    first = samples[0][name]
    return first if all(np.array_equal(sample[name], first) for sample in samples) else None


def is_length(value: Array, graph: Graph, sample: Mapping[str, Array]) -> bool:
    """Whether an input repeats a symbolic size of the sample, and so would change with it."""
    shapes = ((sample[name].shape, graph.types[name].shape) for name in graph.inputs if name in sample)
    lengths = [size for sizes, dims in shapes for size, dim in zip(sizes, dims) if not isinstance(dim, int)]
    return value.dtype.kind in "iu" and bool(np.isin(value, lengths).any())


@dataclass(frozen=True)
class _Probe(ops.Measure):
    """A Measure that notes each count."""

    counts: list[int] = field(default_factory=list, compare=False)

    def evaluate(self, count: Array) -> Array:
        self.counts.append(max(int(count), 0))
        return super().evaluate(count)


def observed_counts(
    graph: Graph, keys: Mapping[str, str], samples: Sequence[Mapping[str, Array]]
) -> dict[str, list[int]]:
    """What the samples give each Measure. `keys` says, by its name, under which key to list them."""
    counts: dict[str, list[int]] = defaultdict(list)
    measures = {node.output: node.op for node in graph.nodes if isinstance(node.op, ops.Measure)}
    probes = {name: _Probe(op.name, op.low, op.high, None, counts[keys[op.name]]) for name, op in measures.items()}
    graph = replace(graph, nodes=tuple(replace(node, op=probes.get(node.output, node.op)) for node in graph.nodes))
    if not has_control_flow(graph):  # else only the outputs tell which of them run
        graph = graph.with_outputs({name: name for name in measures})
    for index, sample in enumerate(samples):
        with suppress(GraphError):  # calibration reports a sample that the model refuses, by its name
            interpret(graph, {SEED: np.array(index, np.int64), **sample})
    return dict(counts)


def typical_count(counts: Sequence[int]) -> int:
    """The median to three leading bits, so that it hardly depends on how this machine's numpy sums."""
    median = statistics.median_low(counts)
    dropped = max(median.bit_length() - 3, 0)
    return median >> dropped << dropped
