"""Each module here registers the lowerings of a family of operators."""

from passes.codegen import convolution
from passes.codegen.lowerings import indexing, integer_attention, movement, recurrent, reductions, rows
