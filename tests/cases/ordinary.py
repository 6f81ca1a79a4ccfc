"""Tiny models that provoke faults known from int8 quantizers and ONNX compilers."""

import numpy as np
from onnx import TensorProto

from tests.cases.builder import LOWEST, Graph, Suite, bright, integers, ints, padding_mask, uniform

suite = Suite(min_db=30)

# Integer arithmetic


@suite.case()
def pair_sum_saturation(g: Graph) -> list[str]:
    """Bright inputs meet large weights of one sign, so AVX2's 16-bit sum of two u8*s8 products
    saturates. The dot products must be exact on every instruction set."""
    x = g.input("x", (1, 32, 8, 8), bright)
    w = g.rng.uniform(0.8, 1, (16, 32, 3, 3)) * g.rng.choice([-1, 1], (16, 1, 1, 1)) / 288
    return [g.op("Conv", x, w, pads=[1] * 4, out="y")]


@suite.case()
def accumulator_overflow(g: Graph) -> list[str]:
    """A dot product of 98304 large positive terms passes 2**31 and wraps.
    The compiler must bound the sum, then split it, widen it or coarsen a scale."""
    x = g.input("x", (1, 24, 8, 8), bright)
    large = g.op("Resize", x, "", np.array([1.0, 1, 8, 8]), mode="nearest")
    w = g.rng.uniform(0.9, 1, (4, 98304)) / 98304
    return [g.op("Gemm", g.op("Flatten", large), w, transB=1, out="y")]


@suite.case()
def bias_overflow(g: Graph) -> list[str]:
    """Four filters have tiny weights and an ordinary bias, so bias / (input scale * weight scale)
    exceeds int32. Those channels must still come out as their bias."""
    w, b = g.weights(16, 8, 3, 3), g.bias(16)
    w[:4] *= 1e-8
    b[:4] = [2, -2, 1.5, -1]
    y = g.op("Conv", g.input("x", (1, 8, 10, 10)), w, b, out="y")
    g.require_slices(y, 1, 0, 4, 16)
    return [y]


@suite.case()
def large_average_pool(g: Graph) -> list[str]:
    """Sums of 576 and 5184 bright pixels overflow a 16-bit accumulator.
    Pooling must accumulate in 32 bits and divide once, at the end."""
    x = g.input("x", (1, 3, 72, 72), bright)
    h = g.op("Conv", x, g.rng.uniform(0.25, 0.35, (8, 3, 1, 1)))
    tiles = g.op("AveragePool", h, kernel_shape=[24, 24], strides=[24, 24], out="tiles")
    return [tiles, g.op("GlobalAveragePool", h, out="whole")]


@suite.case()
def padding_zero_point(g: Graph) -> list[str]:
    """Padding with the byte 0 is wrong when the zero point is not 0, as is writing a Pad value
    without quantizing it. Borders must hold the real values 0 and 1.5."""
    x = g.input("x", (1, 8, 5, 5), uniform(-2, 1))
    padded = g.op("Pad", x, ints(0, 0, 2, 0, 0, 0, 1, 3), 1.5)
    return [g.conv(x, 8, 8, out="implicit"), g.conv(padded, 8, 8, pads=[0] * 4, out="explicit")]


# Ranges and calibration


@suite.case()
def boxes_and_scores(g: Graph) -> list[str]:
    """One 8-bit scale for boxes (0..640) joined to scores (0..1) rounds every score to 0, while
    overall similarity looks perfect. Each part must keep its own precision."""
    h = g.op("Relu", g.conv(g.input("x", (1, 3, 16, 16)), 3, 16, strides=[2, 2]))
    boxes = g.op("Reshape", g.conv(h, 16, 4, (1, 1)), ints(1, 4, 64))
    scores = g.op("Reshape", g.conv(h, 16, 6, (1, 1)), ints(1, 6, 64))
    boxes = g.op("Mul", g.op("Sigmoid", boxes), 640.0)
    y = g.op("Concat", boxes, g.op("Sigmoid", scores), axis=1, out="y")
    g.require_slices(y, 1, 0, 4, 10)
    return [y]


@suite.case(min_db=25)
def uneven_channels(g: Graph) -> list[str]:
    """Channel ranges differ 1000-fold ahead of a depthwise layer that evens them out, so one scale
    erases the small channels. They must be equalised, scaled singly or kept wider."""
    gain = np.geomspace(0.03, 30, 16).reshape(16, 1, 1, 1)
    h = g.op("Conv", g.input("x", (1, 8, 12, 12)), g.weights(16, 8, 1, 1) * gain)
    h = g.op("Conv", g.op("Relu", h), g.weights(16, 1, 3, 3) / gain, group=16, pads=[1] * 4)
    return [g.conv(h, 16, 8, (1, 1), out="y")]


@suite.case(min_db=25)
def activation_outliers(g: Graph) -> list[str]:
    """Two features leave a LayerNormalization 100 times larger than the rest, so one scale starves
    the others or clips those two. They must be rescaled, or the MatMul kept wider than 8 bits."""
    gain = np.ones(32)
    gain[[5, 20]] = 100
    h = g.project(g.input("x", (1, 12, 24)), 24, 32)
    h = g.op("LayerNormalization", h, gain, g.bias(32))
    return [g.op("MatMul", h, (g.weights(16, 32) / gain).T, out="y")]


@suite.case()
def dead_channels(g: Graph) -> list[str]:
    """All-zero filters, and a branch that is always zero, give a scale of 0 and then NaN.
    They must yield their bias and leave the live channels alone."""
    x = g.input("x", (1, 8, 8, 8))
    w, b = g.weights(16, 8, 3, 3), g.bias(16)
    w[:4], b[:4] = 0, [0, 0, 1, 0.5]
    live = g.op("Relu", g.op("Conv", x, w, b, pads=[1] * 4))
    dead = g.op("Relu", g.op("Conv", x, g.weights(8, 8, 1, 1), np.full(8, -20.0)))
    return [g.op("Add", g.conv(live, 16, 8), g.conv(dead, 8, 8), out="y")]


@suite.case(min_db=25)
def padding_mask_lowest(g: Graph) -> list[str]:
    """Adding -3.4e38 to padded positions makes the calibrated range swallow every real score.
    Masked positions must get zero weight and the others must keep their precision."""
    x = g.input("x", (1, 12, 32), uniform(-2, 2))
    mask = g.input("mask", (1, 1, 12), padding_mask, np.int64)
    q, k, v = (g.project(x, 32, 16) for _ in range(3))
    scores = g.op("Mul", g.op("MatMul", q, g.op("Transpose", k, perm=[0, 2, 1])), 0.25)
    penalty = g.op("Mul", g.op("Sub", 1.0, g.op("Cast", mask, to=TensorProto.FLOAT)), LOWEST)
    return [g.op("MatMul", g.op("Softmax", g.op("Add", scores, penalty)), v, out="y")]


@suite.case(min_db=25)
def causal_mask_infinity(g: Graph) -> list[str]:
    """A Where that writes -inf gives an infinite scale, and a literal that C does not accept.
    Future positions must get zero weight, with no NaN anywhere."""
    x = g.input("x", (1, 10, 32), uniform(-2, 2))
    q, k, v = (g.project(x, 32, 16) for _ in range(3))
    scores = g.op("Div", g.op("MatMul", q, g.op("Transpose", k, perm=[0, 2, 1])), 4.0)
    masked = g.op("Where", np.tri(10, dtype=bool), scores, -np.inf)
    return [g.op("MatMul", g.op("Softmax", masked), v, out="y")]


# Fusion and sharing


@suite.case()
def clip_odd_bounds(g: Graph) -> list[str]:
    """Clip(0.5, 2) is taken for ReLU6, or dropped in favour of a quantized range that was widened
    to include 0. Both bounds must hold, and an absent bound must stay absent."""
    x = g.input("x", (1, 8, 10, 10), uniform(-2, 2))
    both = g.op("Clip", g.conv(x, 8, 16), 0.5, 2.0)
    upper = g.op("Clip", g.conv(x, 8, 16), "", 0.75, out="upper")
    return [g.conv(both, 16, 8, out="both"), upper]


@suite.case()
def relu_with_sibling(g: Graph) -> list[str]:
    """Folding a Relu into a convolution that has a second reader clips what that reader sees.
    The skip connection must receive the negative values."""
    h = g.conv(g.input("x", (1, 8, 10, 10)), 8, 16)
    return [g.op("Add", g.conv(g.op("Relu", h), 16, 16), h, out="y")]


@suite.case()
def shared_weights(g: Graph) -> list[str]:
    """Two convolutions share weights and bias but differ in input scale, and one is followed by a
    BatchNormalization. Folding or quantizing for one must not alter the other."""
    w, b = g.const(g.weights(8, 8, 3, 3)), g.const(g.bias(8))
    small = g.op("Conv", g.input("small", (1, 8, 8, 8), uniform(-0.5, 0.5)), w, b, out="plain")
    large = g.op("Conv", g.input("large", (1, 8, 8, 8), uniform(-8, 8)), w, b)
    gain, variance = g.rng.uniform(1.5, 2, 8), g.rng.uniform(16, 25, 8)
    return [small, g.op("BatchNormalization", large, gain, g.bias(8), g.bias(8), variance, out="y")]


# Operator semantics


@suite.case()
def grouped_conv_transpose(g: Graph) -> list[str]:
    """ConvTranspose weights are [in, out / group, h, w], so no single axis indexes the output
    channels. Each output channel must get its own weights, scale and bias."""
    w = g.weights(12, 5, 4, 4, fan_in=16) * g.rng.uniform(0.5, 2, (12, 5, 1, 1))
    x = g.input("x", (1, 12, 6, 7))
    return [g.op("ConvTranspose", x, w, g.bias(15), group=3, strides=[2, 2], pads=[1] * 4, out="y")]


@suite.case(min_db=28)
def odd_channels_and_groups(g: Graph) -> list[str]:
    """Sizes that fill no vector, a depth multiplier, dilation and non-depthwise groups break
    kernels that assume the usual shapes. The last row, column and channel must be right too."""
    h = g.conv(g.input("x", (1, 3, 13, 11)), 3, 7, (3, 1))
    h = g.conv(h, 7, 21, group=7, dilations=[2, 1], pads=[2, 0, 1, 1])
    y = g.conv(h, 21, 33, (1, 3), group=3, strides=[1, 2], out="y")
    g.require_slices(y, 1, 0, 32, 33)
    return [y]


@suite.case(opset=19)
def pool_ceil_mode(g: Graph) -> list[str]:
    """ceil_mode adds a last window that hangs over the padding. Its overhang never counts in an
    average, the padding counts only with count_include_pad, and neither may win a maximum."""
    x = g.input("x", (1, 4, 8, 10), uniform(0, 1))
    h = g.op("Conv", x, g.rng.uniform(-1, -0.3, (8, 4, 1, 1)))
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    return [
        g.op("MaxPool", h, out="max", **window),
        g.op("AveragePool", h, count_include_pad=0, out="mean_inside", **window),
        g.op("AveragePool", h, count_include_pad=1, out="mean_padded", **window),
    ]


@suite.case()
def same_padding(g: Graph) -> list[str]:
    """When auto_pad needs an odd amount of padding, putting the spare cell on the wrong side
    shifts the image. SAME_UPPER puts it at the end and SAME_LOWER at the start."""
    x = g.input("x", (1, 8, 10, 9))
    upper = g.conv(x, 8, 8, (3, 4), strides=[2, 2], auto_pad="SAME_UPPER", out="upper")
    lower = g.conv(x, 8, 8, (3, 4), strides=[2, 2], auto_pad="SAME_LOWER", out="lower")
    pool = g.op("MaxPool", g.conv(x, 8, 8), kernel_shape=[2, 2], auto_pad="SAME_LOWER", out="pool")
    return [upper, lower, pool]


@suite.case()
def resize_modes(g: Graph) -> list[str]:
    """Treating every Resize as one convention moves pixels by a fraction of a cell.
    Each coordinate mode and rounding mode must follow its own formula."""
    h = g.conv(g.input("x", (1, 4, 6, 8)), 4, 8)

    def resize(mode: str, coordinates: str, **attrs: str) -> str:
        attrs |= {"coordinate_transformation_mode": coordinates, "out": f"{mode}_{coordinates}"}
        return g.op("Resize", h, "", np.array([1, 1, 2, 2.5]), mode=mode, **attrs)

    return [
        resize("nearest", "asymmetric", nearest_mode="floor"),
        resize("nearest", "align_corners"),
        resize("linear", "half_pixel"),
        resize("linear", "align_corners"),
        resize("linear", "asymmetric"),
    ]


@suite.case(opset=11)
def softmax_opset11(g: Graph) -> list[str]:
    """Before opset 13, Softmax defaults to axis 1 and normalises over that axis and all later ones
    together. Reading it with today's rules gives other numbers and no error."""
    h = g.conv(g.input("x", (1, 4, 3, 4)), 4, 5)
    return [g.op("Softmax", h, out="default_axis"), g.op("Softmax", h, axis=2, out="axis2")]


@suite.case()
def gemm_attributes(g: Graph) -> list[str]:
    """A Gemm treated as a plain dense layer loses transA, alpha, beta or a per-row C.
    alpha must scale only the product, and beta only C."""
    x = g.input("x", (16, 16))
    first = g.op("Gemm", x, g.weights(12, 16).T, g.bias(12), transA=1, alpha=-2.0, beta=3.0)
    scaled = g.op("Gemm", x, g.weights(9, 16), g.bias(9), transB=1, alpha=0.25, out="scaled")
    return [g.op("Gemm", first, g.weights(10, 12), g.bias(16, 1), transB=1, out="y"), scaled]


@suite.case()
def broadcast_operands(g: Graph) -> list[str]:
    """With equal C, H and W, a vector is easily broadcast along the wrong axis, and a constant on
    the left of Sub or Div is easily swapped. NumPy's rules and the operand order must hold."""
    h = g.conv(g.input("x", (1, 8, 8, 8)), 8, 8)
    gate = g.op("Sigmoid", g.conv(g.op("GlobalAveragePool", h), 8, 8, (1, 1)))
    shifted = g.op("Sub", g.rng.uniform(-1, 1, 8), g.op("Mul", gate, h), out="shifted")
    ratio = g.op("Div", g.rng.uniform(1, 2, (8, 1)), g.op("Add", gate, 0.5), out="ratio")
    return [shifted, ratio]


@suite.case()
def reshape_from_shape(g: Graph) -> list[str]:
    """In a Reshape, 0 copies a dimension and -1 infers one, and exporters often compute the target
    from Shape. That integer subgraph must be folded, never calibrated."""
    h = g.op("Reshape", g.conv(g.input("x", (2, 4, 5, 6)), 4, 8), ints(0, 0, -1))
    h = g.op("Transpose", h, perm=[0, 2, 1])
    batch = g.op("Unsqueeze", g.op("Gather", g.op("Shape", h), np.array(0, np.int64)), ints(0))
    flat = g.op("Reshape", h, g.op("Concat", batch, ints(-1), axis=0))
    return [g.gemm(flat, 240, 24, out="y")]


# Model interface


@suite.case()
def awkward_names(g: Graph) -> list[str]:
    """These names are not C identifiers, are reserved, or collide once sanitised.
    The C must compile, keep the tensors apart and accept the original names."""
    a, b = g.input("input.1", (4, 16)), g.input("input_1", (4, 16), uniform(0, 2))
    w = g.const(g.weights(16, 16), "/fc/weight:0")
    left = g.op("Relu", g.op("MatMul", a, w, out="123"), out="int")
    right = g.op("MatMul", b, g.const(g.weights(16, 16), "_fc_weight_0"), out="größe */ %s")
    return [g.op("Add", left, right, out="out/0"), g.op("Sub", left, right, out="out:0")]


@suite.case()
def integer_inputs(g: Graph) -> list[str]:
    """Token ids above 255 are ruined if quantized, and inputs get mixed up if sorted by name.
    int64, int32 and float inputs must each keep their type and their place."""
    tokens = g.input("tokens", (1, 12), integers(0, 1000), np.int64)
    features = g.input("features", (1, 12, 6))
    segments = g.input("segments", (1, 12), integers(0, 3), np.int32)
    words = g.op("Gather", g.rng.uniform(-1, 1, (1000, 16)), tokens)
    h = g.op("Add", words, g.op("Gather", g.rng.uniform(-1, 1, (3, 16)), segments))
    return [g.project(g.op("Concat", h, features, axis=-1), 22, 10, out="y")]


@suite.case(external_data=True)
def external_data(g: Graph) -> list[str]:
    """The large weights lie at offsets in a file beside the model, and their tensors look empty.
    They must be found relative to the model, whatever the working directory."""
    h = g.op("Relu", g.conv(g.input("x", (1, 8, 8, 8)), 8, 16))
    return [g.conv(h, 16, 8, out="y")]


@suite.case()
def dynamic_batch(g: Graph) -> list[str]:
    """A symbolic batch size is read as 0 or assumed to be 1.
    The model must compile for the size it is given and compute every row."""
    x = g.input("x", (3, 4, 8, 8), symbols={0: "batch"})
    h = g.op("MaxPool", g.op("Relu", g.conv(x, 4, 8)), kernel_shape=[2, 2], strides=[2, 2])
    return [g.gemm(g.op("Reshape", h, ints(-1, 128)), 128, 16, out="y")]


@suite.case()
def outputs_reused(g: Graph) -> list[str]:
    """One output is an input, one feeds a Relu that could be fused, and one is a mere view.
    Each must be written out whole, not fused away or overwritten by a later layer."""
    x = g.input("x", (1, 8, 6, 6))
    hidden = g.conv(x, 8, 8, out="hidden")
    y = g.conv(g.op("Relu", hidden), 8, 8, out="y")
    return [y, x, hidden, g.op("Flatten", y, out="flat")]
