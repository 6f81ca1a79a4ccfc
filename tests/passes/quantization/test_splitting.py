"""Two rows of codes for each row of a decoder's layer."""

import numpy as np
import pytest

from ir import Builder, TensorType, ops
from ir.formats import UINT8_CODES
from passes.bundle import load_graph
from passes.quantization.activations import Split
from passes.quantization.splitting import emit_split_codes, emit_split_layer


@pytest.mark.parametrize("tokens", [1, 7])
def test_a_split_layer_keeps_what_an_outlier_would_erase(tokens):
    rng = np.random.default_rng(tokens)
    x = rng.normal(size=(1, tokens, 40)).astype(np.float32)
    x[..., 3] *= 300
    weights = rng.integers(-64, 65, (24, 1, 1, 40), np.int8)
    weights[..., 3] = 0
    scales, bias = rng.uniform(1, 2, (2, 24)).astype(np.float32)
    form, builder = Split(UINT8_CODES, rng.uniform(0.5, 1, 40), np.zeros(40), is_signed=True), Builder()
    codes = emit_split_codes(builder, builder.input("x", TensorType.of(x)), form)
    y = emit_split_layer(builder, ops.QConv(), codes, form, builder.constant(weights), scales, bias)
    found = load_graph(builder.finish({"y": y})).run({"x": x})["y"]
    expected = (x / form.scales) @ weights[:, 0, 0].T * scales + bias
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
