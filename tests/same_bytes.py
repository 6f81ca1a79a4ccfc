"""Runs quantized models on other targets and compilers, and compares their output bytes with those of the host.

python -m tests.same_bytes BUNDLE SAMPLE.npz [MACHINE...]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import runtime
from ir import Graph
from ir.onnx import read_model
from ir.onnx.export import locked_graph
from tests.machines import MACHINES


def graph_of(bundle):
    return locked_graph(read_model(Path(bundle, "quantized.onnx")))


def side_by_side(graphs):
    """One graph from several, by name, so that a single build serves them all."""
    inputs, outputs, nodes, constants, types = [], {}, [], {}, {}
    for owner, graph in graphs.items():
        own = {name: f"{owner}/{name}" for name in graph.types}
        inputs += [own[name] for name in graph.inputs]
        outputs |= {f"{owner}/{public}": own[name] for public, name in graph.outputs.items()}
        nodes += [
            replace(each, inputs=tuple(map(own.get, each.inputs)), output=own[each.output]) for each in graph.nodes
        ]
        constants |= {own[name]: value for name, value in graph.constants.items()}
        types |= {own[name]: kind for name, kind in graph.types.items()}
    return Graph(tuple(inputs), outputs, tuple(nodes), constants, types)


def differences(machine, graph, inputs, expected):
    """The outputs that differ, each with the number of threads."""
    found = []
    for threads, model in MACHINES[machine].load_each(graph, (1, 2, 3)).items():
        for name, array in model.run(inputs).items():
            if (array.shape, array.tobytes()) != (expected[name].shape, expected[name].tobytes()):
                found.append((name, threads))
    return found


def main(bundle, sample, *machines):
    graph, inputs = graph_of(bundle), dict(np.load(sample))
    expected, status = runtime.load(bundle, threads=1).run(inputs), 0
    for machine in machines or MACHINES:
        found = differences(machine, graph, inputs, expected)
        print(f"{machine}: {found or 'the same bytes'}", flush=True)
        status |= bool(found)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
