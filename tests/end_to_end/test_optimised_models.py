"""ONNX Runtime's own operators reach the same kernels as the plain forms."""

import numpy as np
import pytest

import runtime
from ir.onnx import read_model
from ir.onnx.export import locked_graph
from passes import Config, compile_model
from tests.cases import ALL_CASES
from tests.cases.other_domains import rotations
from tests.support.onnx_text import kinds, normal, parse, plain_session

DECODER = """(
    float[1, n, 64] x, int64[1, total] attention_mask,
    float[1, 2, past, cache_dim] past_key, float[1, 2, past, cache_dim] past_value
) => (float[1, n, 64] y, float present_key, float present_value) <int64[1] one = {1}> {
    packed = MatMul(x, w)
    count = ReduceSum(attention_mask, one)  last = Sub(count, one)  lasts = Cast <to = 6> (last)
    size = Size(attention_mask)  total = Cast <to = 6> (size)
    y, present_key, present_value = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1> (
        packed, "", "", past_key, past_value, lasts, total, cos, sin
    )
}"""


@pytest.mark.parametrize(("name", "layers"), [("fused_layer", 3), ("four_bit_weights", 2), ("optimised_encoder", 2)])
def test_their_layers_are_calibrated_like_float_ones(name, layers, tmp_path):
    folder = ALL_CASES[name].write(tmp_path)
    settings = {"calibration": {"data": folder / "calibration.npz"}, "disable": ["report"]}
    bundle = compile_model(Config(model=folder / "model.onnx", output=folder / "bundle", **settings))
    found = kinds(locked_graph(read_model(bundle / "quantized.onnx")))
    assert found.count("QConv") >= layers and "Quantize" in found and "Conv" not in found


def test_group_query_attention_grows_its_cache_in_place(tmp_path, caplog):
    cos, sin = np.float32(rotations(32, 8))
    source = parse(DECODER, w=normal(64, 128) / 8, cos=cos, sin=sin)
    shapes = {"x": [1, "1..8", 64], "attention_mask": [1, "1..32"]}
    config = Config(output=tmp_path / "bundle", precision="float32", shapes=shapes, state={"past_*": "present_*"})
    stream, session = runtime.load(compile_model(config, source)).stream(), plain_session(source)
    assert "grows 2 of them in place" in caplog.text

    keys = values = np.zeros((1, 2, 0, 16), np.float32)
    for turn, tokens in enumerate((5, 1, 1, 3)):
        inputs = {"x": normal(1, tokens, 64, seed=turn), "attention_mask": np.ones((1, keys.shape[2] + tokens), int)}
        wanted, keys, values = session.run(None, inputs | {"past_key": keys, "past_value": values})
        np.testing.assert_allclose(stream.run(inputs)["y"], wanted, atol=1e-4)
