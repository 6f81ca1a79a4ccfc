"""Paired products, which a library uses if the CPU that loads it gains by them. kernels/paired.h has the identity."""

import math

from passes.codegen.layout import LINE_STEPS, PANEL_STEP
from passes.codegen.step import Address, Code, Step, Table, Value
from passes.codegen.targets import Target

# To find a row's term: for each line, and once to add up the lanes. Measured on Zen 5.
LINE_CYCLES, ROW_CYCLES = 1.5, 4.0


def paired_row_cycles(steps: int, panels: int, target: Target) -> float:
    """Of one row by all the panels. Of every three steps in a line, two share a multiplication."""
    if not target.pairs:
        return math.inf
    lines, rest = divmod(steps, LINE_STEPS)
    multiplications = steps - lines * (LINE_STEPS // 3) - rest // 3
    return panels * multiplications * target.paired_cycles + math.ceil(steps / LINE_STEPS) * LINE_CYCLES + ROW_CYCLES


def pairing(step: Step, weights: Address, panels: int, steps: int, offsets: Address | None, shift: int | None) -> Value:
    """The `pairing` of paired.h: for codes if there is a `shift`, and otherwise for int16."""
    pays = step.prepare_once("pairing_pays", 4, file="paired")
    kind = "int16" if shift is None else "codes"
    with_terms = step.prepare(
        "paired_offsets",
        panels * PANEL_STEP,
        file="paired",
        pays=pays,
        source=weights,
        panels=panels,
        steps=steps,
        is_int16=shift is None,
        shift=shift or 0,
        offsets=offsets,
    )
    functions = {"pair_rows": Code(f"KERNEL(pair_rows_{kind})"), "multiply": Code(f"KERNEL(multiply_paired_{kind})")}
    return Table("pairing", [{"pays": pays, "offsets": with_terms, "shift": shift or 0, **functions}])
