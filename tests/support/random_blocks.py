"""Recipes of several nodes that only mean something together: scopes, float64, computed sizes and integer layers."""

import numpy as np
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tests.cases.builder import ints
from tests.support import random_recipes as plain
from tests.support.random_models import OPSETS, need

FLOAT, DOUBLE, INT64 = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64


def as_block(fill):
    """Make a recipe of a function that adds several nodes."""
    return lambda g, x: g.block(lambda: [fill(g, x)])[0]


def function_with_defaults(g, x):
    operator, attribute = g.pick(("LeakyRelu", "alpha"), ("Elu", "alpha"), ("HardSigmoid", "beta"), ("Selu", "gamma"))
    inner, name = helper.make_node(operator, ["x"], ["y"]), f"Own{g.node_count}"
    inner.attribute.add(name=attribute, ref_attr_name="setting", type=AttributeProto.FLOAT)
    default = helper.make_attribute("setting", g.rng.uniform(0.2, 2))
    g.functions.append(helper.make_function("own", name, ["x"], ["y"], [inner], OPSETS, attribute_protos=[default]))
    return g.op(name, x, domain="own", **g.pick({}, {}, {"setting": 0.75}))


@as_block
def branch_with_own_names(g, x):
    """Both branches hide an outer initializer. If only one did, ONNX Runtime would give it the outer one."""
    outer = g.const(g.bias(g.shape(x)[-1]))
    shifted = g.op("Add", x, outer)

    def branch():
        body = g.body(lambda: [(g.op(g.pick("Mul", "Sub"), shifted, outer), FLOAT)])
        body.initializer.append(numpy_helper.from_array(np.float32(g.bias(g.shape(x)[-1]) + 2), outer))
        return body

    condition = g.op("Greater", g.op("ReduceMean", x, keepdims=0), g.pick(-0.1, 0.3))
    return g.op("If", condition, then_branch=branch(), else_branch=branch())


@as_block
def through_float64(g, x):
    """Whole numbers on a level where float32 cannot tell them apart."""
    level, period = (g.op("Cast", ints(each), to=DOUBLE) for each in (1_700_000_003, g.pick(3, 7)))
    times = g.op("Add", g.op("Floor", g.op("Mul", g.op("Cast", x, to=DOUBLE), period)), level)
    small = g.pick(
        lambda: g.op("Sub", times, level),
        lambda: g.op("Mod", times, period, fmod=1),
        lambda: g.op("Sub", times, g.op("ReduceMin", times, ints(-1))),
    )()
    return g.op("Cast", g.op("Cast", small, to=INT64) if g.pick(False, True) else small, to=FLOAT)


@as_block
def scaled_in_float(g, x):
    """As a detector fits its picture to a length."""
    need(len(plain.sides(g, x)) == 2)
    shape, kind = g.op("Shape", x), g.pick(FLOAT, FLOAT, DOUBLE)
    sides = g.op("Cast", g.op("Slice", shape, ints(2), ints(4)), to=kind)
    length = g.op("Cast", ints(g.between(8, 24)), to=kind)
    scale = g.op("Div", length, g.op(g.pick("ReduceMin", "ReduceMax"), sides))
    sizes = g.op("Cast", g.op(g.pick("Floor", "Ceil"), g.op("Mul", sides, scale)), to=INT64)
    return g.op("Resize", x, "", "", g.op("Concat", g.op("Slice", shape, ints(0), ints(2)), sizes, axis=0))


def _tiled_by_value(g, x):
    positives = g.op("ReduceSum", g.op("Cast", g.op("Greater", x, 0.1), to=INT64), keepdims=0)
    count = g.op("Clip", g.op("Mod", positives, np.array(4)), np.array(2), np.array(3))
    return g.op("Tile", x, g.vector(count, *[1] * (len(g.shape(x)) - 1)))


repeated_by_value = as_block(_tiled_by_value)


@as_block
def repeated_and_averaged(g, x):
    """Later recipes count on the sizes that they saw. So a graph that meets other values must lose this one again."""
    return g.op("ReduceMean", g.op("Relu", _tiled_by_value(g, x)), ints(0))


def stretched_at_run_time(g, x):
    return g.op(g.pick("Add", "Mul"), x, g.fresh((1, *g.shape(x)[1:]), symbolic=[0]))


def optional_input(g, x):
    """One that the run supplies, or one that keeps its default."""
    if g.pick(False, True):
        result = g.op("Mul", x, given := g.fresh(g.shape(x)[-1:]))
        g.const(np.ones(g.shape(x)[-1:]), given)
        return result
    result = g.op("Add", x, g.bias(g.shape(x)[-1]))
    g.optional.append(g.constants[-1].name)
    return result


@as_block
def integer_layer(g, x):
    """Codes that look small until a cast wraps them, and weights that then overflow 16 bits."""
    codes = g.op("Clip", g.op("Mul", x, g.pick(3.0, 20.0)), *g.pick((-3.0, 3.0), (-100.0, 100.0), (0.0, 100.0)))
    wrapping = [g.pick(TensorProto.INT8, TensorProto.INT16, TensorProto.INT32) for _ in range(g.between(1, 2))]
    for kind in (*wrapping, TensorProto.UINT8):
        codes = g.op("Cast", codes, to=kind)

    def weights(*shape):
        """Unsigned, since ONNX Runtime's sums of signed ones saturate on some CPUs."""
        return g.rng.integers(g.pick(0, 200), 256, shape).astype(np.uint8)

    zeros = np.uint8(g.pick(0, 0, 128)), np.uint8(128)
    if len(g.shape(x)) == 4 and g.pick(False, True):
        sums = g.op("ConvInteger", codes, weights(16, g.shape(x)[1], 3, 3), *zeros, pads=[1] * 4)
    else:
        sums = g.op("MatMulInteger", codes, weights(g.shape(x)[-1], g.pick(5, 16, 64)), *zeros)
    sums = g.op("Neg", sums) if g.pick(False, True) else sums  # which needs them whole
    return g.op("Mul", g.op("Cast", sums, to=FLOAT), 2.0**-17)


BLOCKS = 2 * [
    function_with_defaults,
    branch_with_own_names,
    through_float64,
    scaled_in_float,
    repeated_by_value,
    stretched_at_run_time,
    optional_input,
]
BLOCKS_FOR_ANY_VALUES = [repeated_and_averaged if each is repeated_by_value else each for each in BLOCKS]
# These make a model count as quantized, so that calibration would leave its other layers alone.
INTEGER_RECIPES = [integer_layer] * 4 + [plain.activation, plain.arithmetic, plain.transpose, plain.pool, plain.concat]
