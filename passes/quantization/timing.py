"""What the planner takes each choice to cost, in cycles. One quantized model serves every CPU, so this names none but
the references."""

from collections.abc import Callable

from ir import Graph, Node, TensorType
from ir.dims import highest
from ir.formats import WeightFormat
from passes.codegen.costs import PANEL, Layer
from passes.codegen.targets import REFERENCE, Target
from passes.quantization.activations import ActivationFormat, PerRow, Static

REFERENCE_CPUS = [(REFERENCE, 1.0)]  # each with the weight of its cycles

# The rest are rough figures for an AVX2 core.
CALL_CYCLES = 100_000  # what a caller spends anyway, beside which savings in a tiny model are worth nothing
ELEMENT_CYCLES = 0.1  # of an elementwise node, such as rounding
CLAMP_CYCLES = ELEMENT_CYCLES / 3  # to stop a code below its type's greatest
PEAK_CYCLES, ROW_CYCLES = 0.4, 25  # to find a row's scale: for each element, and once
PATCH_CYCLES = 0.3  # to gather and round an element of a patch
FLOAT_MACS_A_CYCLE = 12  # of a product of two activations, as in attention


def on_references(cycles: Callable[[Target], float]) -> float:
    return sum(weight * cycles(cpu) for cpu, weight in REFERENCE_CPUS)


def float_cycles(layer: Layer) -> float:
    """From a float input, whatever the weights."""
    return on_references(layer.float_cycles)


def integer_cycles(layer: Layer, weights: WeightFormat) -> float:
    """From codes, with the best kernel for such weights."""
    return on_references(lambda cpu: layer.int8_cycles(weights.run, cpu))


def sparse_cycles(layer: Layer, weights: WeightFormat) -> float:
    return on_references(lambda cpu: layer.sparse_cycles(weights.run, cpu))


def rescaling_cycles(layer: Layer, inputs: ActivationFormat) -> float:
    """To multiply a layer's result by the scales of its input's rows."""
    return layer.rows * layer.outputs * ELEMENT_CYCLES / 2 if isinstance(inputs, PerRow) else 0


def rounding_cycles(kind: TensorType, inputs: ActivationFormat) -> float:
    rows, channels = highest(kind.rows), highest(kind.channels)
    if isinstance(inputs, Static):
        return rows * channels * ELEMENT_CYCLES
    copies = 0 if inputs.taps == 1 else inputs.taps * max(channels, PANEL) * PATCH_CYCLES
    return rows * (channels * (PEAK_CYCLES + ELEMENT_CYCLES) + ROW_CYCLES + copies)


def clamping_cycles(kind: TensorType) -> float:
    return highest(kind.size) * CLAMP_CYCLES


def node_cycles(graph: Graph, node: Node) -> float:
    """Of a node that the plan has no choice for."""
    if node.kind == "Reshape":
        return 0
    result = graph.types[node.output]
    macs = highest(node.op.macs(result, *graph.input_types(node)))
    return macs / FLOAT_MACS_A_CYCLE + highest(result.size) * ELEMENT_CYCLES
