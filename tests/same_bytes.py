"""Runs a bundle's model on other targets and compilers, and compares the output bytes with those of the host."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from ir import Graph
from ir.onnx import read_model
from ir.onnx.export import locked_graph
from passes.bundle import load_graph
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


def differences(machine, graph, inputs, expected, thread_counts=(1, 2, 3)):
    """The outputs that differ, each with the number of threads."""
    found = []
    for threads, model in MACHINES[machine].load_each(graph, thread_counts).items():
        for name, array in model.run(inputs).items():
            if (array.shape, array.tobytes()) != (expected[name].shape, expected[name].tobytes()):
                found.append((name, threads))
    return found


def main():
    parser = argparse.ArgumentParser("python -m tests.same_bytes", description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("sample", help="a .npz with one run's inputs")
    parser.add_argument("--on", nargs="+", choices=MACHINES, default=MACHINES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    graph, inputs = graph_of(options.bundle), dict(np.load(options.sample))
    expected, status = load_graph(graph).run(inputs), 0
    for machine in options.on:
        found = differences(machine, graph, inputs, expected, options.threads)
        print(f"{machine}: {found or 'the same bytes'}", flush=True)
        status |= bool(found)
    return status


if __name__ == "__main__":
    sys.exit(main())
