from dataclasses import dataclass

from ir import Builder, Graph, Node, interpret, rewrite
from passes import Context


@dataclass(frozen=True)
class CapRelu:
    """Replace each Relu with a Clip, so that no activation exceeds `cap`."""

    cap: float = 6.0

    def __call__(self, graph: Graph, context: Context) -> Graph:
        capped = rewrite(graph, self.rule)
        for sample in context.samples[:1]:  # check the result in numpy
            before, after = interpret(graph, sample), interpret(capped, sample)
            context.log.info("cap_relu moves an output by %.3g", max(abs(after[n] - before[n]).max() for n in after))
        return capped

    def rule(self, builder: Builder, node: Node) -> str | None:
        return builder.map("Clip", node.inputs[0], 0.0, self.cap) if node.kind == "Relu" else None
