"""The target-free rewrites that turn an imported graph into a lean one. They only ever change float rounding."""

from passes.simplify.activations import RecognizeActivations
from passes.simplify.arithmetic import FoldArithmetic
from passes.simplify.attention import RecognizeAttention
from passes.simplify.branches import ShareWeights
from passes.simplify.identities import RemoveIdentities
from passes.simplify.layout import ChooseLayouts
from passes.simplify.norms import RecognizeNorms
from passes.simplify.shapes import InferShapes
from passes.simplify.shortcuts import TakeShortcuts
from passes.simplify.trimming import TrimWork

# In order, after InferShapes. Each may be left out.
SIMPLIFICATIONS = (
    RemoveIdentities,
    RecognizeActivations,
    RecognizeNorms,
    ChooseLayouts,
    RecognizeAttention,
    FoldArithmetic,
    TrimWork,
    TakeShortcuts,
    ShareWeights,
)
