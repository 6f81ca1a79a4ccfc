"""Figures as people read them, on the page and in the terminal alike."""

from passes.evaluation.sqnr import in_words as db
from passes.evaluation.verdict import Output, Score, Verdict
from passes.report.facts import Facts, Layer, Sizes

SOURCES = {
    "validation": "validation samples",
    "held-back": "samples held back from calibration",
    "calibration": "calibration samples, too few to hold any back, so expect worse on other data",
}
MOST_DECISIONS_SHOWN = 3


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def amount(count: float, unit: str = "B") -> str:
    factor, prefix = next(step for step in [(1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")] if max(count, 1) >= step[0])
    return f"{count / factor:.{1 if prefix else 0}f} {prefix}{unit}"


def basis(verdict: Verdict) -> str:
    kind = SOURCES[verdict.source]
    return f"{verdict.samples} {kind.replace('samples', 'sample') if verdict.samples == 1 else kind}"


def score(value: float, measure: str) -> str:
    return f"{value:.2f}%" if measure == "top-1" else f"{value:.5g}"


def printable(name: str) -> str:
    """A model's names must not steer a terminal."""
    return name if name.isprintable() else repr(name)


def summary(facts: Facts) -> list[str]:
    """The lines that close a build."""
    lines = [_sizes(facts.sizes)]
    if verdict := facts.verdict:
        lines += [f"Against float, on {basis(verdict)}:", *map(_output, verdict.outputs)]
        lines += [_score(verdict.score)] if verdict.score else []
    if harmful := facts.most_harmful():
        lines += ["Most harmful layers, by share of the noise:", *map(_harm, harmful)]
    if facts.decisions:
        lines.append("Decided by the compiler:")
        for decision in facts.decisions[:MOST_DECISIONS_SHOWN]:
            lines.append(f"  {printable(decision.name)}: {decision.choice}; {printable(decision.reason)}")
        if (more := len(facts.decisions) - MOST_DECISIONS_SHOWN) > 0:
            lines.append(f"  and {more} more, in report.html")
    return lines


def _sizes(sizes: Sizes) -> str:
    before = f", from {amount(sizes.float_bytes)} in float" if sizes.float_bytes else ""
    work = f"; {percent(sizes.int8_work)} of the multiply-adds are int8" if sizes.int8_work or before else ""
    return f"Weights: {amount(sizes.weight_bytes)}{before}{work}"


def _output(output: Output) -> str:
    parts = [] if output.db is None else [db(output.db)]
    if channel := output.worst_channel:
        parts.append(f"worst channel {db(channel.db)}")
    if output.agreement is not None:
        parts.append(f"{percent(output.agreement)} " + ("equal" if output.db is None else "top-1 agreement"))
    return f"  {printable(output.name)}: {', '.join(parts) or 'empty'}"


def _score(scores: Score) -> str:
    return f"  {scores.measure}: {score(scores.int8, scores.measure)}, float {score(scores.float32, scores.measure)}"


def _harm(layer: Layer) -> str:
    clamped = f"; {percent(layer.clamped)} clamped" if layer.clamped and layer.clamped >= 0.001 else ""
    return f"  {percent(layer.harm or 0):>6}  {printable(layer.name)} (reads {printable(layer.input)}{clamped})"
