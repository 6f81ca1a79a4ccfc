"""What the planner takes each choice to cost, in cycles. One quantized model serves every CPU, so this names none but
the references."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

from ir import Graph, Node, TensorType
from ir.dims import typical
from ir.formats import UINT8_CODES, CodeFormat, WeightFormat
from ir.ops import MaxPool
from ir.tensors import CODE
from passes.calibration.layers import LARGE_MAP
from passes.codegen import convolution
from passes.codegen.convolution import Layer
from passes.codegen.convolution.gemm import FEW_ROWS
from passes.codegen.layout import PANEL
from passes.codegen.targets import TARGETS, Target
from passes.quantization.activations import ActivationFormat, PerRow, Static

# Each with the weight of its cycles. A model takes about a third as many with dot products, so a percent of the time
# counts alike on both, and their sum is about the cycles of an AVX2 core.
REFERENCE_CPUS = [(TARGETS["avx2"], 0.5), (TARGETS["avx512-vnni"], 1.5)]

# The rest are rough figures for an AVX2 core.
CALL_CYCLES = 100_000  # what a caller spends anyway, beside which savings in a tiny model are worth nothing
ELEMENT_CYCLES = 0.1  # of an elementwise node, such as rounding
CLAMP_CYCLES = ELEMENT_CYCLES / 3  # to stop a code below its type's greatest
PEAK_CYCLES, ROW_CYCLES = 0.4, 25  # to find a row's scale: for each element, and once
PATCH_CYCLES = 0.3  # to gather and round an element of a patch
FLOAT_POOL_CYCLES = 2  # to write an element of a large map as a float, and read it back: both miss the caches
FLOAT_MACS_A_CYCLE = 12  # of a product of two activations, as in attention


def on_references(cycles: Callable[[Target], float]) -> float:
    return sum(weight * cycles(cpu) for cpu, weight in REFERENCE_CPUS)


def float_cycles(layer: Layer, has_int8_weights: bool = False) -> float:
    """From a float input."""
    return _layer_cycles(replace(layer, has_int8_weights=has_int8_weights))


def integer_cycles(layer: Layer, codes: CodeFormat, weights: WeightFormat) -> float:
    """From codes, with each CPU's best kernel for such weights."""
    return _layer_cycles(layer.reading(codes.dtype, codes.top, weights.limit, weights.run))


def uses_winograd(layer: Layer, codes: CodeFormat, weights: WeightFormat) -> bool:
    integer_layer = layer.reading(codes.dtype, codes.top, weights.limit, weights.run)
    return all(convolution.fastest(integer_layer, cpu) is convolution.WINOGRAD for cpu, _ in REFERENCE_CPUS)


@lru_cache(4096)  # most models repeat a few shapes
def _layer_cycles(layer: Layer) -> float:
    """A decoder's samples are prompts. Its answers are taken to be as long, and each token reads all the weights."""
    cycles = on_references(partial(convolution.cycles, layer))
    if not layer.decodes:
        return cycles
    # The kernel that reads int8 weights from floats is chosen only if the prompts are short too.
    token = replace(layer, positions=(1,), has_int8_weights=layer.has_int8_weights and layer.rows <= FEW_ROWS)
    return cycles + layer.rows * on_references(partial(convolution.cycles, token))


def second_row_cycles(layer: Layer, codes: CodeFormat, weights: WeightFormat) -> float:
    """Of a `Split` input: the products once more, and a pass that joins the two sums."""
    return (
        integer_cycles(replace(layer, decodes=False), codes, weights) + 2 * layer.rows * layer.outputs * ELEMENT_CYCLES
    )


def rescaling_cycles(layer: Layer, inputs: ActivationFormat) -> float:
    """To multiply a layer's result by the scales of its input's rows."""
    return layer.rows * layer.outputs * ELEMENT_CYCLES / 2 if isinstance(inputs, PerRow) else 0


def rounding_cycles(kind: TensorType, inputs: ActivationFormat) -> float:
    rows, channels = typical(kind.rows), typical(kind.channels)
    element = ELEMENT_CYCLES * inputs.codes.dtype.itemsize
    if inputs.codes.top != UINT8_CODES.top:
        element += CLAMP_CYCLES
    if isinstance(inputs, Static):
        return rows * channels * element
    copies = 0 if inputs.taps == 1 else inputs.taps * max(channels, PANEL) * PATCH_CYCLES
    return rows * (channels * (PEAK_CYCLES + element) + ROW_CYCLES + copies)


def pooling_cycles(graph: Graph, tensor: str, inputs: ActivationFormat | None) -> float:
    """A max pool before the layer moves bytes if the tensor has fixed 8-bit scales, and otherwise floats."""
    pool = graph.producer(tensor)
    if not pool or not isinstance(pool.op, MaxPool) or (isinstance(inputs, Static) and inputs.codes.dtype == CODE):
        return 0
    size = typical(graph.types[pool.inputs[0]].size)
    return size * FLOAT_POOL_CYCLES if size > LARGE_MAP else 0


def node_cycles(graph: Graph, node: Node) -> float:
    """Of a node that the plan has no choice for."""
    if node.kind == "Reshape":
        return 0
    result = graph.types[node.output]
    macs = typical(node.op.macs(result, *graph.input_types(node)))
    return macs / FLOAT_MACS_A_CYCLE + typical(result.size) * ELEMENT_CYCLES
