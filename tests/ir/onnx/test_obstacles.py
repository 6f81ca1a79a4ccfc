"""A refusal names all that is in the way, and nothing else."""

import onnx
import pytest

from ir.onnx import read_model
from ir.onnx.obstacles import find_obstacles
from tests.cases import ALL_CASES
from tests.support.onnx_text import normal, parse
from tests.support.projects import Project, octavo

TROUBLED = """(float[batch, 3, 4] x, string[1] words) => (float y, int64 n) {
    a = local.Mine(x)
    b = LSTM <hidden_size = 2, input_forget = 1> (a, w, r)
    c = Unique <axis = 0> (b)
    d = Unique <axis = 1> (c)
    y = If <then_branch = t() => (float e) { e = Det(d) }, else_branch = f() => (float g) { g = Neg(d) }> (yes)
    n = Size(words)
}"""


def test_a_build_and_init_give_the_same_whole_list(tmp_path):
    project = Project(tmp_path)
    onnx.save(parse(TROUBLED, w=normal(1, 8, 4), r=normal(1, 8, 2), yes=True), tmp_path / "model.onnx")
    words = ["4 obstacles", "local.Mine", "Det", "input 'words'", "input_forget", "'Unique_c' (Unique) and 1 more"]
    built = project.build().refused(*words)
    assert octavo("init", tmp_path / "model.onnx", "-o", tmp_path / "new.yaml").refused().err == built.err


def test_init_still_writes_the_config_in_which_to_list_a_plug_in(tmp_path):
    onnx.save(parse("(float[3] x) => (float y) { y = local.Mine(x) }"), tmp_path / "model.onnx")
    octavo("init", tmp_path / "model.onnx", "-o", tmp_path / "new.yaml").refused("local.Mine")
    assert (tmp_path / "new.yaml").exists()


def test_a_mistake_in_the_config_joins_the_list(tmp_path):
    project = Project(tmp_path).configure(precision="float32", calibration={})
    onnx.save(parse("(float[n, 3] x) => (float y) { y = Unique <axis = 0> (x) }"), tmp_path / "model.onnx")
    project.build().refused("2 obstacles", "shapes:", "unique slices")


def test_a_model_saved_for_one_cpu_gets_a_cure_that_works():
    model = parse("(float[1, 8, 2, 2] x) => (float y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    [obstacle] = find_obstacles(model)
    assert "ORT_ENABLE_EXTENDED" in obstacle.cure


@pytest.mark.parametrize("name", ALL_CASES)
def test_what_a_config_can_overcome_is_no_obstacle(name, tmp_path):
    assert find_obstacles(read_model(ALL_CASES[name].write(tmp_path) / "model.onnx")) == []
