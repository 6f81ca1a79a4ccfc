"""Models whose sizes are symbolic, or are decided by an input's values."""

import numpy as np

from tests.cases.builder import FLOAT, INT64, Array, Graph, Sampler, Shape, Suite, always, ints, padding_mask

suite = Suite(min_db=25)


# Sizes that an input's values decide


def longest_first(frames: int) -> Sampler:
    return lambda rng, dims: np.r_[frames, rng.integers(frames // 3, frames, dims[0] - 1)]


@suite.case()
def range_to_longest(g: Graph) -> list[str]:
    """Speech encoders build their padding mask from a Range up to the greatest of the lengths.
    It meets the frame axis at once, so it can only be that long."""
    x, lengths = g.input("x", (3, 14, 16)), g.input("lengths", (3,), longest_first(14), np.int64)
    steps = g.op("Range", np.array(0), g.op("ReduceMax", lengths, keepdims=0), np.array(1))
    live = g.op("Unsqueeze", g.op("Less", steps, g.op("Unsqueeze", lengths, ints(1))), ints(2))
    h = g.op("Where", live, g.op("Relu", g.project(x, 16, 32)), 0.0)
    return [g.declare(g.project(h, 32, 8, out="y"), [3, 14, 8])]


@suite.case()
def resize_by_input(g: Graph) -> list[str]:
    """A matting model takes its downsampling ratio as an input, and every sample gives it the same
    value. There must be a way to compile it; another ratio may then be refused at run time."""
    x, ratio = g.input("x", (1, 3, 24, 32)), g.input("ratio", (1,), always(0.25))
    small = g.op("Resize", x, "", g.op("Concat", np.ones(2), ratio, ratio, axis=0), mode="linear")
    h = g.conv(g.op("Relu", g.conv(small, 3, 16)), 16, 1)
    return [g.declare(g.op("Resize", h, "", "", ints(1, 1, 24, 32), mode="linear", out="y"), [1, 1, 24, 32])]


def corners(count: int, extent: float) -> Sampler:
    def sample(rng: np.random.Generator, dims: Shape) -> Array:
        low = rng.uniform(0, extent / 2, (count, 2))
        return np.c_[low, low + rng.uniform(0.1, 0.5, (count, 2)) * extent].reshape(dims)

    return sample


@suite.case()
def adaptive_roi_align(g: Graph) -> list[str]:
    """RoiAlign's default sampling_ratio of 0 takes more points from larger boxes.
    It is what a two-stage detector exports unless told otherwise."""
    h = g.op("Relu", g.conv(g.input("x", (1, 3, 16, 16)), 3, 8))
    boxes = g.input("boxes", (5, 4), corners(5, 64))
    h = g.op("RoiAlign", h, boxes, np.zeros(5, np.int64), output_height=3, output_width=3, spatial_scale=0.25)
    return [g.gemm(g.op("Flatten", h), 72, 6, out="y")]


@suite.case()
def counted_mask(g: Graph) -> list[str]:
    """For `h[padding] = 0`, the dynamo exporter expands the value to the sum of the mask and
    scatters it to the mask's NonZero. That sum is NonZero's count, and has the same bound."""
    h = g.project(g.input("x", (2, 10, 12)), 12, 16)
    mask = g.input("mask", (2, 10, 1), lambda rng, dims: padding_mask(rng, dims[:2])[..., None], bool)
    padding = g.op("Not", g.op("Tile", mask, ints(1, 1, 16)))
    count = g.op("ReduceSum", g.op("Cast", g.op("Reshape", padding, ints(-1)), to=INT64))
    h = g.op("ScatterND", h, g.op("Transpose", g.op("NonZero", padding)), g.op("Expand", 0.0, count))
    return [g.declare(g.project(h, 16, 8, out="y"), [2, 10, 8])]


# Symbolic sizes


@suite.case()
def empty_in_samples(g: Graph) -> list[str]:
    """A decoder's first step has a cache of length 0. With no `shapes`, the bundle should take the
    sizes that the samples span, and 0 is one of them."""
    g.gives_shapes = False
    x, past = g.input("x", (1, 4, 16)), g.input("past", (1, 0, 16), symbols={1: "past_length"})
    keys = g.op("Concat", past, g.project(x, 16, 16), axis=1, out="present")
    scores = g.op("MatMul", g.project(x, 16, 16), g.op("Transpose", keys, perm=[0, 2, 1]))
    return [g.op("MatMul", g.op("Softmax", scores), keys, out="y"), keys]


@suite.case()
def squeeze_of_symbol(g: Graph) -> list[str]:
    """A classifier calls squeeze() with no axes after its pool, and its batch may be 1 to 4.
    The rank changes only at a batch of 1, which is no reason to refuse the model."""
    x = g.input("x", (3, 3, 8, 8), symbols={0: "batch"})
    g.spans[x] = ["1..4", 3, 8, 8]
    h = g.op("Squeeze", g.op("GlobalAveragePool", g.op("Relu", g.conv(x, 3, 16))))
    return [g.declare(g.project(h, 16, 5, out="y"), ["batch", 5])]


@suite.case()
def reused_axis_name(g: Graph) -> list[str]:
    """An export names the axes of a frame and of its smaller recurrent state alike. ONNX Runtime
    does not mind; where `shapes` gives them different sizes, they must be kept apart."""
    symbols = {2: "height", 3: "width"}
    x, state = g.input("x", (1, 3, 16, 16), symbols=symbols), g.input("state", (1, 8, 8, 8), symbols=symbols)
    h = g.op("Add", g.conv(x, 3, 8, strides=[2, 2]), state)
    return [g.declare(g.conv(h, 8, 8, out="y"), [1, 8, None, None])]


@suite.case()
def symbol_broadcasts(g: Graph) -> list[str]:
    """A video model's first state is [1, 1, 1, 1] and is expanded inside; later ones are whole.
    A symbolic axis that happens to be 1 must broadcast."""
    x = g.input("x", (1, 3, 16, 16))
    state = g.input("state", (1, 1, 1, 1), symbols={1: "channels", 2: "rows", 3: "columns"})
    g.spans[state] = [1, "1..8", "1..8", "1..8"]
    h = g.conv(x, 3, 8, strides=[2, 2])
    h = g.op("Concat", h, g.op("Expand", state, g.op("Shape", h)), axis=1)
    return [g.declare(g.conv(h, 16, 8, out="y"), [1, 8, 8, 8])]


def scaled_picture(g: Graph, x: str, scale: str, *sides: str) -> list[str]:
    sizes = (g.op("Cast", g.op("Floor", g.op("Mul", side, scale)), to=INT64) for side in sides)
    h = g.op("Resize", x, "", "", g.vector(1, 3, *sizes), mode="linear")
    return [g.declare(g.conv(g.op("Relu", g.conv(h, 3, 8)), 8, 4, out="y"), [1, 4, None, None])]


def any_picture(g: Graph) -> tuple[str, str, str]:
    """An input of any size within bounds, with its height and width as floats."""
    x = g.input("x", (1, 3, 18, 26), symbols={2: "height", 3: "width"})
    g.spans[x] = [1, 3, "12..32", "12..32"]
    return x, g.op("Cast", g.size(x, 2), to=FLOAT), g.op("Cast", g.size(x, 3), to=FLOAT)


@suite.case()
def float_size_arithmetic(g: Graph) -> list[str]:
    """A detector scales its picture so that the short side is 16 unless the long one passes 24.
    The sizes follow from the shape alone, through Reciprocal, Min and Max in float."""
    x, height, width = any_picture(g)
    short = g.op("Mul", g.op("Reciprocal", g.op("Min", height, width)), 16.0)
    long = g.op("Mul", g.op("Reciprocal", g.op("Max", height, width)), 24.0)
    return scaled_picture(g, x, g.op("Min", short, long), height, width)
