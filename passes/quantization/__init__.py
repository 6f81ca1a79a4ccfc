"""From a float graph with ranges to an int8 one."""

from passes.quantization.choices import Choice
from passes.quantization.guard import Guard, quantize
from passes.quantization.scales import InsertScales
from passes.quantization.weights import QuantizeWeights
