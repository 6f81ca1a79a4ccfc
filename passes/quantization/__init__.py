"""From a float graph with ranges to an int8 one: listing each layer's options, choosing among them, applying that."""

from passes.quantization.plan import Choice, Decision, Plan
from passes.quantization.planner import Planner
from passes.quantization.policy import Policy, fold_ranges
