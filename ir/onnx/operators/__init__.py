"""An importer for each ONNX operator, by family. A function's docstring is its note in docs/operators.md."""

from ir.onnx.operators import (
    activations,
    arithmetic,
    attention,
    constants,
    control,
    convolution,
    fused,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    sampling,
    selection,
    sequences,
    signals,
)
