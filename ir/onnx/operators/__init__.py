"""An importer for each ONNX operator, by family. A function's docstring is its note in docs/operators.md."""

from ir.onnx.operators import (
    activations,
    arithmetic,
    constants,
    convolution,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    reductions,
    resizing,
)
