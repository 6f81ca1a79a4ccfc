"""Weights of the types that numpy lacks, whose reading depends on the version of onnx."""

import configparser
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support.onnx_text import assert_matches, parse

WEIGHTS = [0.5, -2.0, 3.0]


@pytest.mark.parametrize("kind", [TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2])
def test_narrow_floats_are_read_as_their_values(kind):
    model = parse("(float[3] x) => (float[3] y) { wide = Cast<to = 1>(w) y = Mul(x, wide) }", 19)
    model.graph.initializer.append(helper.make_tensor("w", kind, [3], WEIGHTS))
    assert_matches(model, {"x": np.ones(3, np.float32)}, expected=[np.float32(WEIGHTS)])


def test_no_onnx_that_reads_them_as_bits_is_allowed():
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[3] / "setup.cfg")
    [lowest] = [line for line in setup["options"]["install_requires"].splitlines() if line.startswith("onnx>=")]
    assert tuple(map(int, lowest.removeprefix("onnx>=").split("."))) >= (1, 19)
