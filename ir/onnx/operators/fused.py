"""The fused float operators that ONNX Runtime's optimiser writes most often."""

from ir.onnx.layers import matmul
from ir.onnx.operators.activations import swish
from ir.onnx.operators.normalization import layer_norm
from ir.onnx.registry import MICROSOFT, importer
from ir.onnx.site import Site
from ir.onnx.values import Value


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


@importer("FusedMatMul", domain=MICROSOFT)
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
