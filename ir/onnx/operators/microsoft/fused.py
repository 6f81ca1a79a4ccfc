"""Layers that ONNX Runtime's optimiser has fused with their neighbours, or has given another layout."""

from collections.abc import Sequence
from typing import Any

from ir.onnx.layers import matmul
from ir.onnx.operators.activations import swish
from ir.onnx.operators.convolution import convolution
from ir.onnx.operators.normalization import layer_norm, rms_norm
from ir.onnx.operators.products import gemm
from ir.onnx.registry import MICROSOFT, find_importer, importer
from ir.onnx.site import Site
from ir.onnx.values import Value

_PLAIN_OPSET = 13  # whose meanings the standard operators have inside ONNX Runtime's own
_CONV_ACTIVATIONS = {  # what `activation_params` holds for each
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "HardSwish"), ()),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def _plain(site: Site, operator: str, *inputs: Any, **attributes: Any) -> Any:
    """Import a standard operator in the node's name."""
    if (function := find_importer("", operator, _PLAIN_OPSET)) is None:
        raise site.error(f"it is not supported with {operator}", "Use the model as it was before it was optimised.")
    return function(site.as_operator(operator), *inputs, **attributes)


@importer("FusedConv", domain=MICROSOFT)
def fused_convolution(
    site: Site,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    result = convolution(site, x, weights, bias, **attributes)
    if residual:
        result = result + residual
    if not activation:
        return result
    site.choice("activation", activation, _CONV_ACTIVATIONS)
    return _plain(site, activation, result, **dict(zip(_CONV_ACTIVATIONS[activation], activation_params)))


@importer("FusedGemm", domain=MICROSOFT)
def fused_gemm(site: Site, *inputs: Value, activation: str = "", **attributes: Any) -> Value:
    settings = {
        name: attributes.pop(f"activation_{name}")
        for name in ("alpha", "beta", "gamma")
        if f"activation_{name}" in attributes
    }
    result = gemm(site, *inputs, **attributes)
    return _plain(site, activation, result, **settings) if activation else result


@importer("NhwcMaxPool", "QLinearConv", domain=MICROSOFT)
def channels_last_layer(site: Site, x: Value, *inputs: Any, channels_last: int = 0, **attributes: Any) -> Value:
    if site.operator == "QLinearConv" and not channels_last:
        return _plain(site, site.operator, x, *inputs, **attributes)
    result = _plain(site, site.operator.removeprefix("Nhwc"), x.move_axis(-1, 1), *inputs, **attributes)
    return (result[0] if isinstance(result, tuple) else result).move_axis(1, -1)


@importer("GatherND", "GridSample", "Trilu", domain=MICROSOFT)
def since_standardised(site: Site, *inputs: Any, **attributes: Any) -> Value:
    return _plain(site, site.operator, *inputs, **attributes)


@importer("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(site: Site, x: Value, bias: Value | None = None) -> Value:
    return (x + bias if bias else x).map("GeluTanh" if site.operator == "FastGelu" else "Gelu")


@importer("QuickGelu", domain=MICROSOFT)
def quick_gelu(site: Site, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(site, x, alpha=alpha)


@importer("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    site: Site,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    total = x + bias + skip if bias else x + skip
    return *layer_norm(site, total, scale, shift, epsilon=epsilon), total


@importer("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    site: Site, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value | None, ...]:
    total = x + bias + skip if bias else x + skip
    return rms_norm(site, total, scale, epsilon=epsilon), None, None, total  # the statistics are only for training


@importer("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    site: Site,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def turned(x: Value, batch: int, matrix: int) -> Value:
        x = x.move_axis(0, -2) if batch else x
        return x.move_axis(-1, -2) if matrix and x.rank > 1 else x

    result = matmul(turned(a, transBatchA, transA), turned(b, transBatchB, transB))
    return result if alpha == 1 else result * alpha
