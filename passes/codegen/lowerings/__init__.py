"""Each module here registers the lowerings of a family of operators."""

from passes.codegen.lowerings import convolution, indexing, movement, recurrent, reductions, rows
