"""Activation functions, and softmax."""

from collections.abc import Callable

from ir import ops
from ir.onnx import doubles, logarithms
from ir.onnx.dtypes import extremes
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, where
from ir.tensors import DOUBLE, FLOAT


@importer("Erf", "HardSwish", "Mish", "Sigmoid", "Softplus", "Tanh")
def plain(site: Site, x: Value) -> Value:
    return doubles.function_of(x, site.operator)


@importer("Relu")
def relu(site: Site, x: Value) -> Value:
    return x.map("Relu") if x.dtype == FLOAT else x.like(0).maximum(x)


@importer("Clip")
def clip(site: Site, x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    low, high = (x.like(end if given is None else given).reshape() for given, end in zip((min, max), extremes(x.dtype)))
    return x.clip(low, high)


@importer("LeakyRelu")
def leaky_relu(site: Site, x: Value, *, alpha: float = 0.01) -> Value:
    return x.map("LeakyRelu", alpha)


@importer("PRelu")
def parametric_relu(site: Site, x: Value, slope: Value) -> Value:
    return x.map("LeakyRelu", slope) if x.dtype == FLOAT else where(x < 0, x * slope, x)


@importer("ThresholdedRelu")
def thresholded_relu(site: Site, x: Value, *, alpha: float = 1.0) -> Value:
    return where(x > alpha, x, 0)


@importer("HardSigmoid")
def hard_sigmoid(site: Site, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return x.map("HardSigmoid", alpha, beta)


@importer("Elu")
def elu(site: Site, x: Value, *, alpha: float = 1.0) -> Value:
    return x.map("Elu", alpha)


@importer("Selu")
def selu(site: Site, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Value:
    return x.map("Elu", alpha) * gamma


@importer("Softsign")
def softsign(site: Site, x: Value) -> Value:
    return x / (1 + abs(x))


@importer("Gelu")
def gelu(site: Site, x: Value, *, approximate: str = "none") -> Value:
    site.choice("approximate", approximate, ("none", "tanh"))
    return x.map("GeluTanh" if approximate == "tanh" else "Gelu")


@importer("Swish")
def swish(site: Site, x: Value, *, alpha: float = 1.0) -> Value:
    return x.map("Silu") if alpha == 1 else x * (x * alpha).map("Sigmoid")


@importer("Softmax", "LogSoftmax", "Hardmax", since_opset=13)
def softmax(site: Site, x: Value, *, axis: int = -1) -> Value:
    return _OF_ROWS[site.operator](site, x.move_axis(axis, -1)).move_axis(-1, axis)


@importer("Softmax", "LogSoftmax", "Hardmax")
def flattening_softmax(site: Site, x: Value, *, axis: int = 1) -> Value:
    return _OF_ROWS[site.operator](site, x.merge_axes(x.axis(axis), x.rank)).reshape(*x.shape)


@importer("Log")
def logarithm(site: Site, x: Value) -> Value:
    return doubles.function_of(x, "Log") if x.dtype == DOUBLE else logarithms.logarithm(x)


def _hardmax(site: Site, x: Value) -> Value:
    return site.iota(x.shape[-1]).equals(x.apply(ops.ArgReduce("max", x.rank - 1))).cast(x.dtype)


_OF_ROWS: dict[str, Callable[[Site, Value], Value]] = {
    "Softmax": lambda site, x: x.apply(ops.Softmax()),
    "LogSoftmax": lambda site, x: logarithms.log_softmax(x),
    "Hardmax": _hardmax,
}
