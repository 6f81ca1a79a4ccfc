"""Comparing the compiled model with float, and writing down what that shows."""

import json
from dataclasses import asdict, replace

from ir import Graph
from passes.codegen.targets import REFERENCE
from passes.context import Context
from passes.evaluation.results import comparable_results
from passes.evaluation.sqnr import LOST_DB
from passes.evaluation.verdict import Verdict
from passes.quantization import Plan
from passes.quantization.activations import Static
from passes.quantization.damage import RUINED
from passes.quantization.guard import is_answerable, ruin
from passes.quantization.trials import missed, slack
from passes.report import page, wording
from passes.report.comparison import compare
from passes.report.facts import Facts, Sizes
from passes.report.rows import describe_layers, describe_tensors, work_by_layer

NOTES = {
    "float": "The model was compiled as float32, so there is no quantization to judge.",
    "quantized": "The model came quantized, so there is no float model to compare it with.",
    "locked": "The model is the quantized.onnx of another build, whose report has the comparison with float.",
}


def write_report(graph: Graph, context: Context) -> None:
    """Into the bundle, with a summary in the log."""
    facts, budget = gather(graph, context), context.config.validation
    if facts.verdict and slack(facts.verdict, budget) < 0:
        cause, cure = "the final model misses the accuracy budget:", "A pass after `meet_budget` must keep to it."
        raise missed(facts.verdict, budget, cause, cure)
    if facts.verdict and context.plan and context.reference:
        _refuse_ruin(facts.verdict, context.plan, context.reference, context)
    # Six digits are more than the samples support, and keep the file short.
    rounded = json.loads(json.dumps(asdict(facts)), parse_float=lambda text: float(f"{float(text):.6g}"))
    (context.folder / "report.json").write_bytes(json.dumps(rounded, indent=1, allow_nan=False).encode() + b"\n")
    (context.folder / "report.html").write_bytes(page.render(facts).encode(errors="xmlcharrefreplace"))
    for line in wording.summary(facts):
        context.log.info("%s", line)


def _refuse_ruin(verdict: Verdict, plan: Plan, reference: Graph, context: Context) -> None:
    """The guard saw only some of these samples."""
    judged = set(comparable_results(reference))
    outputs = [each for each in verdict.outputs if reference.outputs[each.name] in judged]
    ruined = [(each.db, each.name) for each in (*outputs, *verdict.inner) if each.db is not None and each.db < RUINED]
    if not ruined:
        return
    db, name = min(ruined)
    what = f"{name!r} has {wording.figure(db)} on {wording.basis(verdict)}"
    is_guarded = "guard" not in context.config.disable and not context.config.passes
    if is_guarded and is_answerable(plan) and verdict.source != "derived":
        raise ruin(what, None if db <= LOST_DB else db)
    if not is_guarded:
        context.log.warning("Quantization ruins the model: %s.", what)


def _wide_time(plan: Plan) -> float | None:
    wide = [choice for choice in plan.choices.values() if choice.reason]  # only a widened layer has a reason
    return sum(choice.cycles for choice in wide) / plan.cycles if plan.cycles else None


def gather(graph: Graph, context: Context) -> Facts:
    reference, plan, work = context.reference, context.plan, work_by_layer(graph)
    comparison, tensors = None, {}
    program = replace(context.lower(graph, REFERENCE), weights={})  # whatever the target, so one report serves for all
    context.lower.forget()  # before the float build that comes next
    if reference and plan:
        ranges = {x: plan.graph.ranges[x] if isinstance(form, Static) else None for x, form in plan.formats.items()}
        comparison = compare(reference, graph, work, ranges, context.testbed)
        tensors = describe_tensors(reference, comparison.values, ranges)
    layers = list(describe_layers(graph, program.steps, comparison, tensors, context))
    sizes = Sizes(
        float_bytes=sum(value.nbytes for value in reference.constants.values()) if reference else None,
        weight_bytes=program.weight_bytes,
        macs=sum(work.values()),
        int8_work=sum(layer.work for layer in layers if layer.precision not in ("float32", "int8 weights")),
        wide_time=_wide_time(plan) if plan else None,
    )
    verdict, note = (comparison.verdict, None) if comparison else (None, NOTES[context.given])
    return Facts(verdict, note, sizes, layers, list(tensors.values()), plan.decisions if plan else [])
