"""Integer layers are exact on every target, however their codes were made."""

from functools import cache

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.machines import MACHINES
from tests.support.onnx_text import imported, parse

ONNX_TYPES = {"uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7}
DEPTH = 64


def random_chain(rng):
    """The ends of a Clip, and the types that its result passes through. The first holds it; later ones may wrap it."""
    low, high = np.sort(rng.choice([-100, -3, 0, 3, 60, 127], 2, replace=False))
    first = rng.choice([name for name in ONNX_TYPES if low >= 0 or name.startswith("int")])
    return (low, high), [first, *rng.choice(list(ONNX_TYPES), rng.integers(2)), rng.choice(["uint8", "uint8", "int8"])]


@cache
def model_and_feeds():
    """Each branch has weights as heavy as its codes would allow if no cast had wrapped them."""
    rng = np.random.default_rng(0)
    chains = [((-3, 3), ["int8", "uint8"])] * 2 + [random_chain(rng) for _ in range(10)]
    lines, outputs, constants = [], [], {}
    for index, ((low, high), dtypes) in enumerate(chains):
        x = f"clipped{index}"
        layer, shape = ("ConvInteger", (16, DEPTH, 1, 1)) if index % 2 else ("MatMulInteger", (DEPTH, 16))
        constants |= {f"low{index}": np.float32(low), f"high{index}": np.float32(high)}
        constants[f"w{index}"] = np.full(shape, rng.choice([100, -100, 60]), np.int8)
        lines.append(f"{x} = Clip(x, low{index}, high{index})")
        for dtype in dtypes:
            lines.append(f"{x}_ = Cast<to = {ONNX_TYPES[dtype]}>({x})")
            x += "_"
        lines.append(f"y{index} = {layer}({x}, w{index})")
        outputs.append(f"int32[?, ?, ?, ?] y{index}")
    text = f"(float[3, {DEPTH}, 1, {DEPTH}] x) => ({', '.join(outputs)}) {{ {' '.join(lines)} }}"
    x = np.float32([-200, 200, 0]).reshape(3, 1, 1, 1) + rng.integers(-2, 3, (3, DEPTH, 1, DEPTH))
    return parse(text, **constants), {"x": x.astype(np.float32)}


@pytest.mark.parametrize("machine", ["avx2", "generic", "avx512-vnni", "neon"])
def test_codes_that_a_cast_wrapped_do_not_overflow(machine):
    model, feeds = model_and_feeds()
    results = MACHINES[machine].load(imported(model, feeds)).run(feeds)
    for actual, wanted in zip(results.values(), ReferenceEvaluator(model).run(None, feeds), strict=True):
        np.testing.assert_array_equal(actual, wanted)
