"""Figures as people read them, on the page and in the terminal alike."""

import math

from passes.evaluation.sqnr import EXACT_DB, LOST_DB
from passes.evaluation.sqnr import in_words as db
from passes.evaluation.verdict import Output, Score, Verdict
from passes.report.facts import Facts, Layer, Sizes

SOURCES = {
    "validation": "validation samples",
    "held-back": "samples held back from calibration",
    "derived": "samples derived from the calibration samples, which are too few to hold any back",
    "calibration": "calibration samples, too few to hold any back, so expect worse on other data",
}
MOST_DECISIONS_SHOWN, MOST_OUTPUTS_SHOWN = 3, 4  # so that the summary fits 24 lines
UNCERTAIN = "That rests on too few different samples to trust: give more, or set validation.data."


def figure(value: float) -> str:
    return "NaNs or infinities" if value <= LOST_DB else db(value)


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def amount(count: float, unit: str = "B") -> str:
    for factor, prefix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if count >= factor:
            return f"{count / factor:.1f} {prefix}{unit}"
    return f"{count:.0f} {unit}"


def basis(verdict: Verdict) -> str:
    kind = SOURCES[verdict.source]
    return f"{verdict.samples} {kind.replace('samples', 'sample', 1) if verdict.samples == 1 else kind}"


def score(value: float, measure: str) -> str:
    return f"{value:.2f}%" if measure == "top-1" else f"{value:.5g}"


def printable(name: str) -> str:
    """A model's names must not steer a terminal."""
    return name if name.isprintable() else repr(name)


def summary(facts: Facts) -> list[str]:
    """The lines that close a build."""
    lines = [_sizes(facts.sizes)]
    if verdict := facts.verdict:
        lines += [f"Against float, on {basis(verdict)}:", *_outputs(verdict)]
        lines += [_score(verdict.score)] if verdict.score else []
        lines += [UNCERTAIN] if verdict.is_uncertain else []
    if harmful := facts.most_harmful():
        lines += ["Most harmful layers, by share of the noise:", *map(_harm, harmful)]
    if facts.decisions:
        share = percent(facts.sizes.wide_time or 0)
        lines.append(f"Wide layers take {share} of the layers' time; a lower quantization.time_per_db narrows some:")
        for decision in facts.decisions[:MOST_DECISIONS_SHOWN]:
            lines.append(f"  {printable(decision.name)}: {decision.choice}; {printable(decision.reason)}")
        if (more := len(facts.decisions) - MOST_DECISIONS_SHOWN) > 0:
            lines.append(f"  and {more} more, in report.html")
    elif facts.sizes.wide_time is not None:
        lines.append("Wide layers take 0% of the time; a higher quantization.time_per_db trades speed for accuracy.")
    return lines


def _sizes(sizes: Sizes) -> str:
    before = f", from {amount(sizes.float_bytes)} in float" if sizes.float_bytes else ""
    work = f"; {percent(sizes.int8_work)} of the multiply-adds are int8" if sizes.int8_work or before else ""
    return f"Weights: {amount(sizes.weight_bytes)}{before}{work}"


def _outputs(verdict: Verdict) -> list[str]:
    """The first output, what outputs are decided from, and then the worst of the others."""
    others = sorted(verdict.outputs[1:], key=lambda each: math.inf if each.db is None else each.db)
    labelled = [(each, "") for each in verdict.outputs[:1]]
    labelled += [(each, " (inside the model)") for each in verdict.inner]
    labelled += [(each, "") for each in others]
    lines = [f"  {printable(each.name)}{label}: {_figures(each)}" for each, label in labelled[:MOST_OUTPUTS_SHOWN]]
    if rest := [each for each, _ in labelled[MOST_OUTPUTS_SHOWN:]]:
        figures = [each.db for each in rest if each.db is not None]
        lines.append(f"  and {len(rest)} more" + (f", from {db(min(figures))} up" if figures else ""))
    return lines


def _figures(output: Output) -> str:
    parts = [] if output.db is None else [figure(output.db)]
    is_noisy = output.db is not None and output.db < EXACT_DB
    if output.worst_sample and is_noisy:
        parts.append(f"worst sample {db(output.worst_sample.db)} ({printable(output.worst_sample.name)})")
    if output.worst_channel and is_noisy:
        parts.append(f"worst channel {db(output.worst_channel.db)}")
    if output.agreement is not None:
        measure = "equal" if output.db is None else "top-1 agreement"
        parts.append(f"{percent(output.agreement)} {measure} of {output.positions}")
    if output.kl is not None:
        parts.append(f"KL {output.kl:.2g}")
    if not output.is_comparable:
        parts.append("compared in order, though a rounded choice may shift it")
    return ", ".join(parts) or "empty"


def _score(scores: Score) -> str:
    return f"  {scores.measure}: {score(scores.int8, scores.measure)}, float {score(scores.float32, scores.measure)}"


def _harm(layer: Layer) -> str:
    clamped = f"; {percent(layer.clamped)} clamped" if layer.clamped and layer.clamped >= 0.001 else ""
    return f"  {percent(layer.harm or 0):>6}  {printable(layer.name)} (reads {printable(layer.input)}{clamped})"
