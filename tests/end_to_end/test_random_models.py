"""Random ONNX graphs through the whole compiler: float32 against ONNX Runtime, and int8 C against its numpy meaning.

For a long run, give the seeds: `OCTAVO_SEEDS=0:5000 pytest tests/end_to_end/test_random_models.py`.
"""

import os
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import passes
import runtime
from ir import TensorType, interpret
from ir.onnx import read_model
from ir.onnx.export import locked_graph
from ir.ops import Attention, Convolution, MatMul, Normalize, QConv, Recurrent, Reduce, Softmax
from ir.tensors import FLOAT
from passes.codegen import fold_scales
from passes.evaluation.sqnr import LOST_DB
from tests.machines import MACHINES
from tests.support.random_blocks import BLOCKS, BLOCKS_FOR_ANY_VALUES, INTEGER_RECIPES
from tests.support.random_models import TOLERANCE, RandomModel, scale_of
from tests.support.random_recipes import RECIPES
from tests.support.sweeps import assert_agree

SEEDS = range(*map(int, os.environ.get("OCTAVO_SEEDS", "0:25").split(":")))
PER_MODEL = 250  # graphs that share a build, and so its kernels
MARGIN = 2  # over what the generator allows, as both engines round
BATCHES = [SEEDS[start : start + PER_MODEL] for start in range(0, len(SEEDS), PER_MODEL)]


def build(model, folder, samples=None, **settings):
    config = passes.Config(output=folder / "bundle", shapes=model.shapes, disable=["report"], **settings)
    return passes.compile_model(config, model.finished(), samples)


def wrong_seeds(model, outputs):
    def is_right(actual, wanted):
        fits = (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        return fits and np.abs(np.float64(actual) - wanted).max() <= MARGIN * TOLERANCE * scale_of(wanted)

    assert list(outputs) == list(model.seed_of)
    return {model.seed_of[name] for name, x in outputs.items() if not is_right(x, model.known[name].value)}


@pytest.mark.parametrize("seeds", BATCHES, ids=str)
def test_float32_agrees_with_onnx_runtime(seeds, tmp_path):
    model = RandomModel(seeds, RECIPES + BLOCKS)
    assert wrong_seeds(model, runtime.load(build(model, tmp_path, precision="float32")).run(model.feed())) == set()


@pytest.mark.parametrize("seeds", BATCHES, ids=str)
def test_integer_layers_agree_with_onnx_runtime_and_between_targets(seeds, tmp_path):
    model = RandomModel(seeds[::5], INTEGER_RECIPES)
    bundle = build(model, tmp_path)
    outputs, graph = runtime.load(bundle).run(model.feed()), locked_graph(read_model(bundle / "quantized.onnx"))
    assert any(isinstance(node.op, QConv) for node in graph.nodes)
    assert wrong_seeds(model, outputs) == set()
    for machine in ("generic", "avx2"):  # whose sums are narrow
        others = MACHINES[machine].load(graph).run(model.feed())
        assert [name for name, x in others.items() if x.tobytes() != outputs[name].tobytes()] == []


def free_sums(graph):
    """The results of float sums, which numpy takes in another order."""

    def is_free(node):
        summing = isinstance(node.op, Attention | Convolution | MatMul | Normalize | Recurrent | Softmax)
        summing |= isinstance(node.op, Reduce) and node.op.function in ("sum", "mean", "product")
        return summing and graph.types[node.inputs[0]].dtype == FLOAT

    return [node.output for node in graph.nodes if is_free(node)]


class ShowSums:
    """A pass that makes them outputs. numpy can then go on from the C's own values, and all else must be exact."""

    def __call__(self, graph, context):
        return graph.with_outputs({**graph.outputs, **{f"sum {i}": name for i, name in enumerate(free_sums(graph))}})


@pytest.mark.parametrize("seeds", BATCHES, ids=str)
def test_int8_agrees_with_its_meaning(seeds, tmp_path):
    model = RandomModel(seeds, RECIPES + BLOCKS_FOR_ANY_VALUES)
    samples = [{name: spec.draw(model.rng, 1)[0, ...] for name, spec in model.inputs.items()} for _ in range(4)]
    show = {"use": f"{__file__}:ShowSums", "before": "codegen"}
    # Some outputs, such as the mean of a normalised row, are nothing but float's own rounding.
    with mock.patch("passes.quantization.guard.RUINED", LOST_DB):
        bundle = build(model, tmp_path, samples, passes=[show])
    graph = fold_scales(locked_graph(read_model(bundle / "quantized.onnx")))
    actual = runtime.load(bundle).run(model.feed())
    assert any(isinstance(node.op, QConv) and graph.types[node.inputs[0]].dtype != FLOAT for node in graph.nodes)
    sums = set(free_sums(graph))
    given = {f"given {name}": actual[public] for public, name in graph.outputs.items() if name in sums}
    nodes = [replace(node, inputs=tuple(f"given {x}" if x in sums else x for x in node.inputs)) for node in graph.nodes]
    types = {**graph.types, **{name: TensorType.of(value) for name, value in given.items()}}
    cut = replace(graph, inputs=(*graph.inputs, *given), nodes=tuple(nodes), types=types)
    for public, wanted in interpret(cut, model.feed() | given).items():
        tolerance = TOLERANCE if graph.outputs[public] in sums else 0
        assert_agree(actual[public], wanted, tolerance, f"{public}, of seed {model.seed_of.get(public)}")
