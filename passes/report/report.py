"""The pass that compares the compiled model with float, and writes down what it finds."""

import json
from dataclasses import asdict, dataclass, replace

from ir import Graph
from passes.codegen.targets import REFERENCE
from passes.context import Context
from passes.report import page, wording
from passes.report.comparison import compare
from passes.report.facts import Facts, Sizes
from passes.report.layers import describe_layers, describe_tensors, work_by_layer
from passes.report.trials import missed, slack

NOTES = {
    "float": "The model was compiled as float32, so there is no quantization to judge.",
    "quantized": "The model came quantized, so there is no float model to compare it with.",
    "locked": "The model is the quantized.onnx of another build, whose report has the comparison with float.",
}


@dataclass(frozen=True)
class Report:
    """Write report.html and report.json, and print the verdict."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        facts = gather(graph, context)
        if facts.verdict and slack(facts.verdict, context.config.validation) < 0:
            cause, cure = "the final model misses the accuracy budget:", "A pass after `meet_budget` must keep to it."
            raise missed(facts.verdict, context.config.validation, cause, cure)
        # Six digits are more than the samples support, and keep the file short.
        rounded = json.loads(json.dumps(asdict(facts)), parse_float=lambda text: float(f"{float(text):.6g}"))
        (context.folder / "report.json").write_bytes(json.dumps(rounded, indent=1, allow_nan=False).encode() + b"\n")
        (context.folder / "report.html").write_bytes(page.render(facts).encode(errors="xmlcharrefreplace"))
        for line in wording.summary(facts):
            context.log.info("%s", line)
        return graph


def gather(graph: Graph, context: Context) -> Facts:
    reference, work = context.reference, work_by_layer(graph)
    comparison, tensors = None, {}
    program = replace(context.lower(graph, REFERENCE), weights={})  # whatever the target, so one report serves for all
    # These are no longer needed, and as large as the float build that comes next.
    context.lower.cache_clear()
    context.statistics.correlations.clear()
    if not context.config.passes:  # one of the user's may yet read them
        context.statistics.tensors.clear()
    if reference:
        rounded = [choice for choice in context.plan.values() if choice.precision in ("static", "per-row")]
        ranges = {choice.source: choice.span if choice.precision == "static" else None for choice in rounded}
        comparison = compare(reference, graph, work, ranges, context)
        tensors = describe_tensors(reference, comparison.values, ranges)
    layers = list(describe_layers(graph, program.steps, comparison, tensors, context))
    sizes = Sizes(
        float_bytes=sum(value.nbytes for value in reference.constants.values()) if reference else None,
        weight_bytes=program.weight_bytes,
        macs=sum(work.values()),
        int8_work=sum(layer.work for layer in layers if layer.precision in ("int8", "int8 per row")),
    )
    verdict, note = (comparison.verdict, None) if comparison else (None, NOTES[context.given])
    return Facts(verdict, note, sizes, layers, list(tensors.values()), context.decisions)
