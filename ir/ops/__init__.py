"""The core operators, to which every ONNX operator is reduced."""

from ir.ops import elementary, functions
from ir.ops.base import Move, Op
from ir.ops.caches import CachedAttention
from ir.ops.control import Carried, Control, Final, Iteration, Recorded, Repeat, Select, Stacked
from ir.ops.elementwise import ELEMENTWISE, Cast, Dequantize, Map, Quantize
from ir.ops.indexing import GatherAlong, Locate, Resample, Scatter
from ir.ops.integer_attention import QAttention
from ir.ops.movement import Concat, Expand, Gather, Iota, Observe, Pad, Reshape, Sizes, Slice, Transpose
from ir.ops.recurrent import Recurrent
from ir.ops.reductions import Accumulate, ArgReduce, Reduce
from ir.ops.roi_align import RoiAlign
from ir.ops.rows import Attention, MatMul, Normalize, Softmax
from ir.ops.selection import NonMaxSuppression, NonZero, TopK, Trim
from ir.ops.sizes import Measure, Require
from ir.ops.windows import AveragePool, Conv, Convolution, MaxPool, QConv, Window
