"""What keeps a build quick and small."""

import importlib

import numpy as np

from ir import Builder, TensorType
from passes.driver import build
from passes.support import memory, parallel
from tests.support.projects import Project, noise


def test_constants_on_disk_keep_their_values_when_their_pages_are_released():
    builder = Builder()
    x = builder.input("x", TensorType("float32", (301, 97)))
    for constant in (noise(97, 301).T, noise(97), noise(301, 97, seed=1)):
        x = builder.map("Add", x, constant)
    graph = builder.finish({"y": x})
    mapped = memory.on_disk(graph).constants
    assert [mapped[name] is value for name, value in graph.constants.items()] == [False, True, False]
    for _ in range(2):
        np.testing.assert_equal(mapped, graph.constants)
        memory.release()


def test_a_parallel_map_keeps_the_order_and_stays_close_to_its_caller():
    taken = []
    items = (taken.append(item) or item for item in range(100))
    for index, result in enumerate(parallel.in_parallel(lambda item: -item, items)):
        assert result == -index
        assert len(taken) <= index + 1 + parallel.AHEAD * parallel.MOST_WORKERS
    assert index == 99


def test_the_guard_codegen_and_the_report_share_one_lowering(tmp_path, monkeypatch):
    def assemble(step, *others):
        if any(node.kind == "PlainNan" for node in step.graph.nodes):  # not a build that only the compiler runs
            lowered.append(step.target)
        return real(step, *others)

    module, lowered = importlib.import_module("passes.codegen.lower"), []
    real = module._assemble
    monkeypatch.setattr(module, "_assemble", assemble)
    build.compile_model(Project(tmp_path).config, stop_after="report")  # which keeps the cached builds out of it
    assert lowered and len(lowered) == len(set(lowered))
