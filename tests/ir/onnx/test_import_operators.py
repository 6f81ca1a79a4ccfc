"""Operators against ONNX Runtime: older opsets, and seeded sweeps of attributes at fixed and symbolic sizes."""

import itertools

import numpy as np
import pytest

from tests.support.onnx_text import assert_matches, kinds, normal, one_node, parse

X = normal(2, 3, 4, 5)
F = np.float32


def check(operator, inputs, *, varying=(), tolerance=1e-4, **settings):
    """At fixed sizes, then with the `varying` axes of the first input symbolic."""
    model, feeds = one_node(operator, inputs, **settings)
    graph = assert_matches(model, feeds, tolerance=tolerance)
    if varying:
        bounds = [(1, size + 9) if axis in varying else size for axis, size in enumerate(inputs[0].shape)]
        assert_matches(model, feeds, {"x0": bounds}, tolerance)
    return graph


@pytest.mark.parametrize(
    ("operator", "opset", "inputs", "settings"),
    [
        *((name, opset, [X], {}) for name in ("Softmax", "LogSoftmax", "Hardmax") for opset in (7, 11, 13)),
        ("Softmax", 11, [X], {"axis": -2}),
        ("Clip", 7, [X], {"min": -0.5}),
        ("Clip", 11, [X, None, F(0.5)], {}),
        ("Pad", 7, [X], {"pads": [0, 0, 1, 2, 0, 1, 0, -1], "value": 1.5}),
        ("Slice", 9, [X], {"starts": [1, -3], "ends": [9, -1], "axes": [1, 3]}),
        ("Slice", 9, [X], {"starts": [1], "ends": [2]}),
        ("Split", 7, [X], {"axis": 3, "split": [2, 3], "outputs": 2}),
        ("Split", 11, [X], {"axis": -2, "outputs": 2}),
        ("Squeeze", 7, [X[:1, :, :1]], {"axes": [2]}),
        ("Squeeze", 13, [X[:1, :, :1]], {}),
        ("Unsqueeze", 11, [X], {"axes": [-1, 0]}),
        ("TopK", 9, [X], {"k": 2, "axis": 2, "outputs": 2}),
        ("Dropout", 7, [X], {"ratio": 0.3}),
        ("Upsample", 7, [X], {"scales": [1.0, 1.0, 2.0, 1.5]}),
        ("Upsample", 9, [X, F([1, 1, 2, 3])], {"mode": "linear", "constants": [1]}),
        ("Resize", 10, [X, F([1, 1, 1.5, 2])], {"constants": [1]}),
        ("Resize", 10, [X, F([1, 1, 0.6, 0.7])], {"constants": [1]}),
        ("Resize", 10, [X, F([1, 1, 0.6, 1.7])], {"mode": "linear", "constants": [1]}),
        ("BatchNormalization", 7, [X, *np.abs(normal(4, 3, 4, 5))], {"spatial": 0}),
        ("BatchNormalization", 9, [X[..., 0, 0], *np.abs(normal(4, 3))], {"constants": [1, 2, 3, 4]}),
        ("Scatter", 9, [X, np.array([[[[4, 0]]]]), X[1:, 2:, 3:, 3:]], {"axis": 3}),
        ("ScatterElements", 13, [X, np.zeros((1, 2, 1, 3), int), X[1:, 1:, 3:, 2:]], {"axis": 2}),
        ("GatherElements", 13, [X, np.ones((1, 2, 6, 1), int)], {"axis": 2}),
        ("Gemm", 7, [normal(4, 3), normal(5, 4), normal(3, 1)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}),
        ("MatMul", 9, [normal(1, 5, 4), X], {"constants": [0]}),
        ("MatMul", 9, [np.arange(24).reshape(2, 3, 4), np.arange(4) << 40], {}),
        ("Pow", 13, [np.array([3, -2, 1, -1, 0]), np.array([20, 5, 70, 71, 0])], {}),
        ("Max", 8, [F([np.nan, 1, 2]), F([0, np.nan, 1])], {}),
        ("LRN", 7, [X], {"size": 3, "alpha": 0.5}),
        ("RoiAlign", 10, [X, F([[0, 1, 3, 3], [-3, 1, 9, 1.5]]), np.array([1, 0])], {"sampling_ratio": 2}),
        *(
            ("RoiAlign", 16, [X, F([[0, 1, 3, 3]]), np.array([1])], {"sampling_ratio": 3, "output_width": 2, **more})
            for more in ({"spatial_scale": 0.7}, {"mode": "max"})
        ),
        *(
            (f"Reduce{name}", 11, [np.abs(X)], {"axes": axes, "keepdims": 0})
            for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
            for axes in ([0, 2, 3], [-1, -2])
        ),
        *((f"com.microsoft.{name}", 13, [X, X[0, 0, 0]], {}) for name in ("BiasGelu", "FastGelu")),
        *((f"com.microsoft.{name}", 13, [X], {}) for name in ("Gelu", "QuickGelu")),
        ("com.microsoft.SkipLayerNormalization", 13, [X[0], X[1], *normal(3, 5)], {}),
        ("com.microsoft.FusedMatMul", 13, [X, X], {"transB": 1, "transBatchA": 1, "transBatchB": 1, "alpha": 0.5}),
    ],
)
def test_each_version_has_its_own_meaning(operator, opset, inputs, settings):
    check(operator, inputs, opset=opset, **settings)


def window(random, rank, dilates=True):
    """Attributes, and sizes that have room for them."""
    kernel, strides = random.integers(1, 4, (2, rank))
    attributes = {"kernel_shape": kernel.tolist(), "strides": strides.tolist()}
    if random.random() < 0.3:
        attributes["auto_pad"] = str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        attributes["strides"] = np.minimum(strides, kernel).tolist()
    else:
        attributes["pads"] = random.integers(0, np.tile(kernel, 2)).tolist()
        attributes["dilations"] = random.integers(1, 2 + dilates, rank).tolist()
    return attributes, random.integers(5, 9, rank).tolist()


@pytest.mark.parametrize("seed", range(40))
def test_convolutions(seed):
    random, rank = np.random.default_rng(seed), 1 + seed % 3
    (attributes, sizes), (groups, inputs, outputs) = window(random, rank), random.integers(1, 4, 3).tolist()
    x, bias, kernel = normal(2, groups * inputs, *sizes), normal(groups * outputs), attributes["kernel_shape"]
    settings = {"group": groups, "constants": [1, 2][: seed % 4], "varying": (0, *range(2, 2 + rank)), **attributes}
    check("Conv", [x, normal(groups * outputs, inputs, *kernel), bias], **settings)
    extra = random.integers(0, attributes["strides"]).tolist() if "pads" in attributes else None
    check("ConvTranspose", [x, normal(groups * inputs, outputs, *kernel), bias], output_padding=extra, **settings)


@pytest.mark.parametrize("seed", range(40))
def test_pools(seed):
    random, rank = np.random.default_rng(seed), 1 + seed % 3
    attributes, sizes = window(random, rank, dilates=seed % 2)
    x, ceil_mode = normal(2, 3, *sizes), int("pads" in attributes and random.integers(2))
    settings = {"opset": 19, "ceil_mode": ceil_mode, "varying": range(2, 2 + rank), **attributes}
    check("MaxPool", [x], outputs=2, storage_order=seed // 3 % 2, **settings)
    check("MaxPool", [(x * 40).astype(np.int8)], **settings)
    check("AveragePool", [x], count_include_pad=int(seed % 4 == 0), **settings)
    check("LpPool", [x], p=1 + seed % 3, **settings)


TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
FILTERS = [
    *({"nearest_mode": way} for way in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
]


@pytest.mark.parametrize(("transform", "settings"), list(itertools.product(TRANSFORMS, FILTERS)))
def test_resize(transform, settings):
    settings = {"opset": 19, "coordinate_transformation_mode": transform, "varying": (2, 3), **settings}
    for scales in ([2, 3], [0.5, 1.75], [1, 0.25]):
        check("Resize", [normal(1, 2, 7, 6), None, F([1, 1, *scales])], constants=[2], **settings)
    check("Resize", [normal(1, 2, 7, 6), None, None, np.array([1, 2, 11, 5])], constants=[3], **settings)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_with_antialiasing(mode):
    inputs = [normal(1, 2, 17, 12), None, None, np.array([1, 2, 5, 15])]
    check("Resize", inputs, constants=[3], mode=mode, antialias=1, exclude_outside=1, varying=(2, 3))


def test_whole_nearest_scales_need_no_indices():
    assert "Gather" not in kinds(check("Resize", [X, None, F([1, 1, 2, 2])], constants=[2]))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    check("Pad", [X, np.array([0, 1, 2, -1, 1, 0, 3, 2])], opset=19, mode=mode, constants=[1], varying=(1, 2))


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_by_constants_and_by_data(step):
    for start, end in itertools.product([-9, -2, 0, 3, 9], [-(2**62), -2, 0, 3, 2**62]):
        inputs = [X, *(np.array([each]) for each in (start, end, -1, step))]
        check("Slice", inputs, constants=[1, 2, 3, 4], varying=[3])
        check("Slice", inputs, constants=[3, 4])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 4, 5), (2, 3, 5, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij->ji", [(3, 3, 2)]),
        ("ij,k->ki", [(2, 3), (4,)]),
        ("bj,bj->b", [(2, 3), (2, 1)]),
        ("ba", [(2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    for constants in ([], [1])[: len(shapes)]:
        check("Einsum", [normal(*shape) for shape in shapes], equation=equation, constants=constants)


def test_einsum_with_weights_is_a_layer():
    assert "Conv" in kinds(check("Einsum", [X, normal(5, 2)], equation="abcd,de->abce", constants=[1]))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    settings = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check("GridSample", [X, normal(2, 6, 7, 2) * 1.5], opset=20, varying=(2, 3), **settings)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "gates", "settings"),
    [("RNN", 1, {"clip": 0.7}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})],
)
def test_recurrent_layers(operator, gates, settings, direction):
    ways, is_lstm = 1 + (direction == "bidirectional"), operator == "LSTM"
    weights = [normal(ways, gates * 3, 4), normal(ways, gates * 3, 3), normal(ways, gates * 6)]
    states = [normal(ways, 2, 3), *[normal(ways, 2, 3, seed=1), normal(ways, 9)] * is_lstm]
    settings = {"hidden_size": 3, "direction": direction, "outputs": 2 + is_lstm, "varying": [0], **settings}
    check(operator, [normal(5, 2, 4), *weights, np.int32([5, 3]), *states], constants=[1, 2, 3], **settings)
    check(operator, [normal(5, 2, 4), *weights[:2]], opset=7, **settings)


def test_recurrent_activations_take_their_parameters_in_turn():
    settings = {"activations": ["HardSigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    check("GRU", [normal(5, 2, 4), normal(1, 9, 4), normal(1, 9, 3)], hidden_size=3, **settings)


@pytest.mark.parametrize("size", [5, 12])
def test_sizes_pass_through_int32_and_floats(size):
    model = parse("""(float[1, 2, n] x) => (float[a, b, c] y, float[d, e] z) {
        shape = Shape(x)
        real = Cast<to = 1>(shape)
        factors = Constant<value_floats = [1.0, 1.0, 1.5]>()
        scaled = Mul(real, factors)
        whole = Floor(scaled)
        sizes = Cast<to = 7>(whole)
        y = Resize<mode = "linear">(x, , , sizes)
        narrow = Cast<to = 6>(shape)
        order = Constant<value_ints = [2, 1]>()
        swapped = Gather(narrow, order)
        wide = Cast<to = 7>(swapped)
        z = Reshape(x, wide)
    }""")
    graph = assert_matches(model, {"x": normal(1, 2, size)}, {"x": [1, 2, (2, 20)]})
    assert "Gather" not in kinds(graph)


@pytest.mark.parametrize(
    "amount",
    [
        "half = Div(n, two) even = Mul(half, two) odd = Sub(n, even) pad = Div(odd, two)",  # as a U-Net evens out
        "gap = Sub(n, seven) pad = Div(gap, two)",
        "gap = Sub(seven, n) pad = Mod<fmod = 1>(gap, two)",
        "rest = Mod(n, seven) gap = Sub(seven, rest) pad = Mod(gap, seven)",  # as Swin fills its windows
        "less = Neg(n) pad = Mod(less, seven)",
        "half = Div(n, two) rest = Sub(n, half) unset = Equal(rest, none) pad = Where(unset, two, rest)",
        "gap = Sub(n, seven) real = Cast<to = 1>(gap) share = Mul(real, quarter) pad = Cast<to = 7>(share)",
    ],
)
def test_sizes_may_be_negative_on_the_way(amount):
    body = f"n = Shape(x) {amount} pads = Concat<axis = 0>(two, pad) y = Pad(x, pads)"
    model = parse(f"(float[n] x) => (float[m] y) {{ {body} }}", two=[2], seven=[7], none=[-1], quarter=np.float32(0.25))
    for size in (4, 7, 10, 29):
        assert_matches(model, {"x": normal(size)}, {"x": [(4, 40)]})


def test_sizes_stay_short_through_layers_that_pad_to_a_whole_stride():
    layer = """n# = Shape<start = 2>(x#) less# = Neg(n#) rest# = Mod(less#, two) pads# = Concat<axis = 0>(ends, rest#)
        whole# = Pad<mode = "reflect">(x#, pads#) size# = Shape<start = 2>(whole#)
        cut# = Slice(whole#, zero, size#, two) x#_ = MaxPool<kernel_shape = [2], strides = [2]>(cut#)"""
    body = " ".join(layer.replace("#", "_" * depth) for depth in range(3))
    model = parse(f"(float[1, 1, n] x) => (float[1, 1, m] x___) {{ {body} }}", ends=[0] * 5, zero=[0], two=[2])
    graph = assert_matches(model, {"x": normal(1, 1, 37)}, {"x": [1, 1, (32, 99)]})
    assert repr(graph.types["x___"].shape[2]).count("n") == 1


def test_scales_may_be_a_quotient_of_shapes():
    text = """(float[1, 1, h, w] x, float[1, 1, p, q] like) => (float[1, 1, p, q] y) {
        a = Shape(x) b = Shape(like) old = Cast<to = 1>(a) new = Cast<to = 1>(b)
        scales = Div(new, old)
        y = Upsample(x, scales)
    }"""
    shapes = {name: [1, 1, (1, 16), (1, 16)] for name in ("x", "like")}
    assert_matches(parse(text, 9), {"x": normal(1, 1, 2, 4), "like": normal(1, 1, 5, 8)}, shapes)


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_other_floats_are_cast_at_the_edges(name, dtype):
    text = f"({name}[2, 16] x) => ({name}[2, 3] y) {{ p = MatMul(x, w) y = Tanh(p) }}"
    graph = assert_matches(
        parse(text, w=normal(16, 3).astype(dtype)), {"x": normal(2, 16).astype(dtype)}, tolerance=2e-3
    )
    assert kinds(graph) == ["Cast", "Conv", "Tanh", "Cast"]


def test_tensors_and_nodes_keep_their_names():
    model = parse("(float[1, 3, 4, 5] x) => (float[a, b, c, d] y) { c = Conv(x, w) y = Celu(c) }", w=normal(2, 3, 1, 1))
    graph = assert_matches(model, {"x": X[:1]})
    assert {"c", "c'", "y"} <= graph.types.keys()
    assert {node.name for node in graph.nodes} == {"Conv_c", "Celu_y"}
