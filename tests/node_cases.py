"""ONNX's own node tests, imported. `python -m tests.node_cases` runs them all as compiled C, and counts."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from ir import Graph, UserError
from ir.onnx import import_model
from passes import bundle
from tests.same_bytes import side_by_side
from tests.support.sketches import simplify

TYPES = {getattr(onnx.TensorProto, name) for name in ("FLOAT", "BOOL")} | {
    getattr(onnx.TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}
RANDOM_OR_TRAINING = ("bernoulli", "training", "adam", "adagrad", "momentum")


@dataclass
class NodeCase:
    name: str
    graph: Graph
    inputs: dict
    expected: list
    rtol: float
    atol: float

    def fault(self, results):
        """What is wrong with the results, if anything."""
        for result, wanted in zip(results, self.expected, strict=True):
            if (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
                return f"{result.dtype}{result.shape} is not {wanted.dtype}{wanted.shape}"
            is_float = wanted.dtype.kind == "f"
            if not np.all(np.isclose(result, wanted, self.rtol, self.atol, True) if is_float else result == wanted):
                return f"it is off by {np.max(abs(result.astype(float) - wanted))}"
        return None


@cache
def node_cases():
    """The cases that import, and by name the errors of those that are refused."""
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    imported, refused = [], {}
    for test in tests:
        graph = test.model.graph
        is_typed = all(each.type.tensor_type.elem_type in TYPES for each in (*graph.input, *graph.output))
        if is_typed and not any(word in test.name for word in RANDOM_OR_TRAINING):
            try:
                imported.append(_imported(test))
            except UserError as error:
                refused[test.name] = error
    return imported, refused


def _imported(test):
    """If the model as it stands is refused, inputs that may decide a shape become constants, the last first."""
    [(given, expected)] = [[list(map(_array, arrays)) for arrays in data] for data in test.data_sets[:1]]
    model = onnx.ModelProto.FromString(test.model.SerializeToString())
    inputs = dict(zip((each.name for each in model.graph.input), given))
    small = [name for name, value in inputs.items() if value.ndim <= 1 and value.size <= 8 and value.dtype != bool]
    while True:
        try:
            graph = import_model(model, {name: value.shape for name, value in inputs.items()})
            return NodeCase(test.name, graph, inputs, expected, test.rtol, test.atol)
        except UserError:
            if not small:
                raise
            name = small.pop()
            model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def batches(cases, size):
    """Cases that can share a build: no two of a batch have a symbol of the same name."""
    groups = []
    for case in cases:
        names = {each.name for each in case.graph.symbols}
        group = next((each for each in groups if len(each[0]) < size and not names & each[1]), None)
        if group is None:
            groups.append(group := ([], set()))
        group[0].append(case)
        group[1].update(names)
    return [members for members, _ in groups]


def compiled_faults(cases):
    """By name, what is wrong with each case as C. They share one build, since the C compiler is the slow part."""
    graph = side_by_side({case.name: simplify(case.graph) for case in cases})
    results = bundle.load_graph(graph).run(
        {f"{case.name}/{x}": case.inputs[x] for case in cases for x in case.graph.inputs}
    )
    faults = {case.name: case.fault([results[f"{case.name}/{x}"] for x in case.graph.outputs]) for case in cases}
    return {name: fault for name, fault in faults.items() if fault}


if __name__ == "__main__":
    cases, refused = node_cases()
    faults = {name: fault for batch in batches(cases, 200) for name, fault in compiled_faults(batch).items()}
    for name, error in refused.items():
        print(f"refused {name}: {' '.join(error.cause.split())}")
    for name, fault in faults.items():
        print(f"wrong {name}: {fault}")
    print(
        f"of {len(cases) + len(refused)}: {len(cases) - len(faults)} pass, {len(refused)} refused, {len(faults)} wrong"
    )
