"""Models whose results hang on a detail of the standard that is easily missed."""

import numpy as np
from onnx import TensorProto

from tests.cases.builder import FLOAT, Graph, Suite, integers, ints, uniform

suite = Suite(min_db=25)


@suite.case()
def input_with_default(g: Graph) -> list[str]:
    """An input that also has an initializer is optional, and here the samples supply it.
    It must stay an input, and not be replaced by its default without a word."""
    x, temperature = g.input("x", (2, 16)), g.input("temperature", (1,), uniform(0.5, 2))
    g.const(np.ones(1), temperature)
    return [g.op("Div", g.gemm(x, 16, 8), temperature, out="y")]


@suite.case()
def nearest_tie(g: Graph) -> list[str]:
    """From 14 pixels to 19, output 9 lies exactly between two inputs. By default the lower one wins."""
    h = g.op("Resize", g.input("x", (1, 8, 14, 14)), "", "", ints(1, 8, 19, 19))
    return [g.conv(h, 8, 8, out="y")]


@suite.case()
def through_double(g: Graph) -> list[str]:
    """Times in seconds pass through float64, where their differences are exact."""
    x, times = g.input("x", (4, 16)), g.input("times", (4, 1), integers(1700000000, 1700000050), np.int64)
    start = g.op("Cast", ints(1700000000), to=TensorProto.DOUBLE)
    age = g.op("Cast", g.op("Sub", g.op("Cast", times, to=TensorProto.DOUBLE), start), to=FLOAT)
    return [g.project(g.op("Mul", x, age), 16, 8, out="y")]
