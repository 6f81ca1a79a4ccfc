"""The command, the pass manager and the Python API."""

import re
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import passes
import runtime
from passes.support import cache
from tests.support.projects import Project, contents, finish, noise, octavo, spawn, tiny_model

ANCHORS = ["infer_shapes", "instrument", "calibrate", "fold_ranges", "insert_scales", "quantize_weights", "codegen"]
PASSES = """
from __future__ import annotations
from dataclasses import dataclass, replace
from pathlib import Path
from ir import rewrite
from neighbour import GREETING

@dataclass
class Say:
    word: str
    times: int = 1
    note: Path | None = None

    def __call__(self, graph, context):
        context.log.info("%s %s %d %s", GREETING, self.word * self.times, len(graph.ranges), self.note)
        return graph

class DropNode:
    def __call__(self, graph, context):
        return replace(graph, nodes=graph.nodes[1:])

class Forgetful:
    def __call__(self, graph, context):
        pass

class Raises:
    def __call__(self, graph, context):
        return rewrite(graph, self.rule)

    def rule(self, builder, node):
        return 1 / 0

class DropRelu:
    def __call__(self, graph, context):
        return rewrite(graph, lambda builder, node: node.inputs[0] if node.kind == "Relu" else None)

class NoCall:
    pass
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write("mine.py", PASSES)
    project.write("neighbour.py", "GREETING = 'said'")
    return project


def names(outcome):
    return [line.split()[0] for line in outcome.succeeded().out.splitlines()]


def say(word, **anchor):
    return {"use": "mine.py:Say", "options": {"word": word}, **anchor}


def run(bundle, x):
    return runtime.load(bundle, threads=1).run({"x": x})["y"]


def test_three_lines_make_a_bundle_that_is_close_to_float(project):
    with cache.bypassed():  # an earlier run's bundle would leave no passes to time
        outcome = project.build("--verbose").succeeded()
    assert {"model.h", "weights.bin", "Makefile", "quantized.onnx", "report.html"} < contents(project.output).keys()
    assert all(re.search(rf"\d s  {name}\b", outcome.err) for name in ANCHORS)
    x = noise(1, 3, 8, 8, seed=1)
    [expected] = onnxruntime.InferenceSession(project.folder / "model.onnx").run(None, {"x": x})
    assert 0 < np.abs(run(project.output, x) - expected).max() < 0.05 * np.abs(expected).max()
    assert project.build("--quiet").succeeded().out == ""
    assert "median" in octavo("bench", project.output, "--seconds", 0).succeeded().out


def test_the_summary_says_which_sizes_the_samples_decided(project):
    for _ in ("built", "cached"):
        assert "Input 'x' takes [1, 3, 8, 8]" in project.build().succeeded().out
    assert "takes" not in project.configure(shapes={"x": ["1..2", 3, 8, 8]}).build().succeeded().out


def test_float32_needs_no_samples_but_needs_sizes(project):
    project.configure(calibration=None).build().refused("calibration", "float32")
    project.configure(calibration=None, precision="float32").build().refused("'batch'", "shapes:")
    project.configure(calibration=None, precision="float32", shapes={"y": [1]}).build().refused("'y'", "'x'")
    project.configure(calibration=None, precision="float32", shapes={"x": ["1..3", 3, 8, 8]}).build().succeeded()
    [expected] = onnxruntime.InferenceSession(project.folder / "model.onnx").run(None, {"x": noise(3, 3, 8, 8)})
    np.testing.assert_allclose(run(project.output, noise(3, 3, 8, 8)), expected, atol=1e-4 * np.abs(expected).max())


def test_python_api_with_a_model_in_memory_and_samples_of_several_sizes(tmp_path):
    model, seen = tiny_model((1, 3, "height", 8)), []

    def spy(graph, context):
        seen.append((len(context.samples), len(context.held_out), context.reference is not None))
        return graph

    config = passes.Config(output=tmp_path / "out", passes=[{"use": spy, "after": "calibrate"}])
    bundle = passes.compile_model(config, model, ({"x": noise(3, 5 + i % 4, 8, seed=i)} for i in range(16)))
    assert seen == [(14, 2, True)] and model == tiny_model((1, 3, "height", 8))
    assert run(bundle, noise(1, 3, 6, 8)).shape == (1, 16, 6, 8)
    with pytest.raises(ValueError, match=r"5\.\.8"):
        run(bundle, noise(1, 3, 9, 8))


def test_a_quantized_model_needs_no_samples_and_is_not_quantized_again(project):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        samples = iter([{"x": noise(1, 3, 8, 8)}])

        def get_next(self):
            return next(self.samples, None)

    onnx.save(tiny_model((1, 3, 8, 8)), project.folder / "float.onnx")
    quantization.quantize_static(project.folder / "float.onnx", project.folder / "model.onnx", Reader())
    project.configure(calibration=None).build().succeeded()
    without = contents(project.output)["weights.bin"]
    assert "calibrate" not in project.configure().build("--verbose").succeeded().err
    assert contents(project.output)["weights.bin"] == without


def test_a_sample_that_the_model_refuses_is_named(project):
    nodes = [helper.make_node("Gather", ["table", "x"], ["rows"]), helper.make_node("MatMul", ["rows", "w"], ["y"])]
    constants = [onnx.numpy_helper.from_array(noise(rows, 64), name) for name, rows in {"table": 50, "w": 64}.items()]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.INT64, [1, 10])
    graph = helper.make_graph(nodes, "lookup", [x], [helper.make_empty_tensor_value_info("y")], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), project.folder / "model.onnx")
    np.savez(project.folder / "samples.npz", x=np.arange(60).reshape(6, 10))
    project.build().refused("samples.npz, sample 5", "index")


def test_passes_are_listed_placed_and_switched_off(project):
    built_in = names(octavo("--list-passes"))
    assert [name for name in built_in if name in ANCHORS] == ANCHORS
    mine = [say("a", after="calibrate"), say("d", before="codegen"), say("b", after="calibrate")]
    project.configure(passes=[*mine, say("c", after="fold_ranges")], disable=["trim_work", "report"])
    listed = names(project.build("--list-passes"))
    assert listed[listed.index("calibrate") :][:5] == ["calibrate", "say", "say", "fold_ranges", "say"]
    assert set(built_in) - set(listed) == {"trim_work", "report"}
    said = re.findall(r"said (\w) (\d+)", project.build().succeeded().out)
    assert [word for word, _ in said] == list("abcd") and said[0][1] == "0" != said[2][1]
    assert "report.html" not in contents(project.output)


def test_options_are_converted_and_an_edited_pass_runs_anew(project):
    options = {"word": "a", "times": "2", "note": "note.txt"}
    project.configure(passes=[{"use": "mine.py:Say", "after": "infer_shapes", "options": options}])
    assert f"said aa 0 {project.folder / 'note.txt'}" in project.build("--stop-after", "say").succeeded().out
    project.write("mine.py", PASSES.replace("self.word *", "'b' *"))
    assert "said bb" in project.build("--stop-after", "say").succeeded().out


@pytest.mark.parametrize(
    ("custom", "words"),
    [
        ({"use": "mine.py:DropNode"}, ["'drop_node' broke the graph", "nothing before it computes"]),
        ({"use": "mine.py:Forgetful"}, ["'forgetful'", "must return a Graph"]),
        ({"use": "mine.py:Raises"}, ["Traceback", "mine.py", "return 1 / 0", "ZeroDivisionError"]),
        ({"use": "mine.py:NoCall"}, ["__call__"]),
        ({"use": "mine.py:Sai"}, ["'Say'"]),
        ({"use": "absent.py:Say"}, ["absent.py"]),
        ({"use": "absent.module:Say"}, ["no module named 'absent'"]),
        ({"use": "broken.py:Say"}, ["broken.py", "SyntaxError"]),
        ({"use": "exits.py:Say"}, ["exits.py", "SystemExit"]),
        ({"use": "mine.py:Say"}, ["needs the option 'word'"]),
        ({"use": "mine.py:Say", "options": {"wrod": "a"}}, ["'wrod'", "'word'"]),
        ({"use": "mine.py:Say", "options": {"word": "a", "times": "many"}}, ["'times'", "integer"]),
        (say("a", after="calibrat"), ["'calibrate'"]),
    ],
)
def test_a_faulty_pass_is_blamed(project, custom, words):
    project.write("broken.py", "def (")
    project.write("exits.py", "raise SystemExit(0)")
    outcome = project.configure(passes=[{"after": "infer_shapes"} | custom]).build().refused(*words)
    assert "manager.py" not in outcome.err and not project.output.exists()


def test_only_optional_passes_can_be_switched_off(project):
    project.configure(disable="codegen").build().refused("cannot be switched off")
    project.configure(disable="reprot").build().refused("'report'")
    project.configure().build("--stop-after", "calibrat").refused("'calibrate'")


def test_dumps_show_each_pass_and_a_stop_writes_no_bundle(project):
    project.configure(passes=[{"use": "mine.py:DropRelu", "after": "infer_shapes"}])
    project.build("--dump-ir", project.folder / "dump", "--stop-after", "quantize_weights").succeeded()
    dumps = {path.stem[3:]: path for path in sorted((project.folder / "dump").glob("*.txt"))}
    assert [name for name in dumps if name in ANCHORS] == ANCHORS[:-1] and not project.output.exists()
    assert "Relu" in dumps["infer_shapes"].read_text() and "Relu" not in dumps["drop_relu"].read_text()
    for path in dumps.values():
        onnx.checker.check_model(path.with_suffix(".onnx"))


def test_the_graph_that_is_compiled_is_dumped_too(project):
    project.build("--dump-ir", project.folder / "dump", "--stop-after", "codegen").succeeded()
    dumps = {path.stem[3:]: path.read_text() for path in (project.folder / "dump").glob("*.txt")}
    assert "QConv" in dumps["compiled"] and dumps["compiled"] != dumps["codegen"]


def test_a_change_after_codegen_is_pointed_out(project):
    project.configure(precision="float32", passes=[{"use": "mine.py:DropRelu", "after": "codegen"}])
    assert "too late" in project.build().succeeded().err
    assert "Relu" in {node.op_type for node in onnx.load(project.output / "quantized.onnx").graph.node}


def test_help_and_version_do_not_import_the_compiler(tmp_path):
    timed = (sys.executable, "-X", "importtime", "-m", "passes.pipeline")
    for flag, word in {"--help": "--dump-ir", "--version": passes.__version__}.items():
        outcome = finish(spawn(flag, cwd=tmp_path, program=timed)).succeeded()
        assert word in outcome.out and not re.search(r"numpy|pydantic", outcome.err)


@pytest.mark.parametrize("shadow", ["ir.py", "runtime/__init__.py"])
def test_a_module_that_shadows_ours_is_named(project, shadow):
    (project.folder / shadow).parent.mkdir(exist_ok=True)
    project.write(shadow, "raise SystemExit('the user\\'s module ran')")
    finish(spawn("config.yaml", cwd=project.folder)).refused("shadows", shadow.partition("/")[0])
