"""The names under which the lock stores operators, their attributes and elementwise functions.

A stored name never changes, whatever Python comes to call the thing:

- For a new operator or function, or a new attribute with a default, add its name here. Older locks get the default.
- To rename a class, field or formula, keep the stored name and point it at the new one: `_fields(top="greatest")`.
- Any other change to what is stored needs a step in `upgrades.py`.
"""

from dataclasses import dataclass

from ir import ops


@dataclass(frozen=True)
class Stored:
    operator: type[ops.Op]
    fields: dict[str, str]  # from the stored name to Python's


def _fields(*same: str, **renamed: str) -> dict[str, str]:
    """`renamed` gives, by stored name, what Python calls those that it calls something else."""
    return {name: name for name in same} | renamed


_WINDOW = _fields("kernel", "strides", "pads", "dilations")

OPERATORS = {
    # Elementwise
    "Map": Stored(ops.Map, _fields("function")),
    "Cast": Stored(ops.Cast, _fields("dtype")),
    "Quantize": Stored(ops.Quantize, _fields("top")),
    "Dequantize": Stored(ops.Dequantize, {}),
    # Windows
    "Conv": Stored(ops.Conv, _WINDOW | _fields("groups")),
    "QConv": Stored(ops.QConv, _WINDOW | _fields("groups", "density")),
    "MaxPool": Stored(ops.MaxPool, _WINDOW),
    "AveragePool": Stored(ops.AveragePool, _WINDOW),
    "RoiAlign": Stored(ops.RoiAlign, _fields("function", "bins", "points", "half_pixel")),
    # Rows
    "Normalize": Stored(ops.Normalize, _fields("epsilon", "centred")),
    "Softmax": Stored(ops.Softmax, {}),
    "MatMul": Stored(ops.MatMul, {}),
    "Attention": Stored(ops.Attention, _fields("scale")),
    "QAttention": Stored(ops.QAttention, _fields("scale", "score_bits", "value_bits")),
    "CachedAttention": Stored(ops.CachedAttention, _fields("scale", "kept", "bits")),
    "Recurrent": Stored(ops.Recurrent, _fields("cell", "activations", "reverse", "clip")),
    # Movement
    "Reshape": Stored(ops.Reshape, _fields("shape")),
    "Transpose": Stored(ops.Transpose, _fields("perm")),
    "Slice": Stored(ops.Slice, _fields("axis", "start", "count", "step")),
    "Expand": Stored(ops.Expand, _fields("shape")),
    "Concat": Stored(ops.Concat, _fields("axis")),
    "Pad": Stored(ops.Pad, _fields("before", "after")),
    "Sizes": Stored(ops.Sizes, _fields("values", "shape")),
    "Iota": Stored(ops.Iota, _fields("count")),
    "Observe": Stored(ops.Observe, {}),
    # Indexing
    "Gather": Stored(ops.Gather, _fields("axis")),
    "GatherAlong": Stored(ops.GatherAlong, _fields("axis")),
    "Locate": Stored(ops.Locate, _fields("shape")),
    "Scatter": Stored(ops.Scatter, _fields("axis", "function")),
    "Resample": Stored(ops.Resample, _fields("axis")),
    # Reductions
    "Reduce": Stored(ops.Reduce, _fields("function", "axis")),
    "ArgReduce": Stored(ops.ArgReduce, _fields("function", "axis", "last")),
    "Accumulate": Stored(ops.Accumulate, _fields("function", "axis")),
    # Selection
    "TopK": Stored(ops.TopK, _fields("count", "largest")),
    "NonZero": Stored(ops.NonZero, {}),
    "NonMaxSuppression": Stored(ops.NonMaxSuppression, _fields("count")),
    "Trim": Stored(ops.Trim, _fields("name")),
    "Measure": Stored(ops.Measure, _fields("name", "low", "high", "typical")),
    "Require": Stored(ops.Require, _fields("message")),
    # Branches and loops
    "Select": Stored(ops.Select, _fields("shape")),
    "Iteration": Stored(ops.Iteration, _fields("loop")),
    "Carried": Stored(ops.Carried, _fields("slot", "shape")),
    "Repeat": Stored(ops.Repeat, _fields("carried")),
    "Final": Stored(ops.Final, _fields("shape")),
    "Stacked": Stored(ops.Stacked, _fields("length", "counted")),
    "Recorded": Stored(ops.Recorded, _fields("shape")),
}

FUNCTIONS = _fields(
    *("Add", "Sub", "Mul", "Div", "Min", "Max", "Neg", "Abs", "Fma", "Sqrt", "Floor", "Round", "Where"),
    *("Less", "LessOrEqual", "Equal", "And", "Or", "Xor", "Not", "Remainder", "ShiftLeft", "ShiftRight"),
    *("ToExponent", "FromExponent", "Ceil", "CopySign", "Sign", "Fmod", "Exp", "ExpMinusOne", "Log", "LogOnePlus"),
    *("Pow", "Erf", "ErfcOfMagnitude", "RoughExp", "QuickExp"),
    *("Relu", "Clip", "LeakyRelu", "Elu", "HardSigmoid", "HardSwish", "Sigmoid", "Softplus", "Mish"),
    *("Silu", "QuickSilu", "Gelu", "GeluTanh", "QuickGelu"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)
# By stored names, the attributes whose text names elementwise functions.
FUNCTION_ATTRIBUTES = {("Map", "function"), ("Scatter", "function"), ("Recurrent", "activations")}

CUSTOM = "custom."  # goes before the class name of a plug-in's operator, so that no later core operator can clash
