"""Products of int16, which some targets take a byte at a time. kernels/limbs.h has the identity."""

from passes.codegen.step import Step

LARGEST_WEIGHT = 127 * 256 + 127  # that two signed bytes can stand for


def int16_multiplier(step: Step, largest_weight: int) -> str:
    """The name of the target's quickest, after `multiply_`."""
    if not step.target.has_limbs or largest_weight > LARGEST_WEIGHT:
        return "int16"
    step.link("limbs")
    return "int16_by_limbs"
