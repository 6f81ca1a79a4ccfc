"""What the type rules took on trust about symbolic sizes, as steps that check it before any harm is done."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ir import Dim, Graph, Node
from ir.dims import Symbol, assumptions, lowest, symbols_in
from ir.ops import Pad, Slice, Window
from passes.codegen.step import Step


@dataclass(frozen=True)
class Check:
    """A value must be zero if `exact`, and otherwise not negative."""

    value: Dim
    exact: bool


class Checker:
    """Adds each check once, as soon as it is asked to and the symbols in it have their values."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.known: set[Symbol] = set()
        self.done: set[Check] = set()
        self.learn(*step.graph.inputs)

    def learn(self, *tensors: str) -> None:
        self.known.update(symbols_in(dim for name in tensors for dim in self.step.type(name).shape))

    @contextmanager
    def forgetting(self, may_be_skipped: bool) -> Iterator[None]:
        """A check in steps that a run may skip does not count for the steps after them."""
        before = set(self.done)
        yield
        if may_be_skipped:
            self.done = before

    def check(self, nodes: list[Node]) -> None:
        for node in nodes if self.known else []:
            for check, reason in _checks(self.step.graph, node).items():
                if check not in self.done and self.known.issuperset(symbols_in([check.value])):
                    self.done.add(check)
                    fault = f"the model cannot run at these sizes: it needs {reason}"
                    self.step.call("check", file="elementwise", fault=fault, value=check.value, exact=check.exact)


def _checks(graph: Graph, node: Node) -> dict[Check, str]:
    """Each with what it asks for, in words."""
    declared = graph.types[node.output]
    with assumptions() as pairs:
        inferred = node.op.infer(*graph.input_types(node))
    pairs += [(a, b) for a, b in zip(inferred.shape, declared.shape) if a != b]
    found = {Check(a - b, True): f"{a} to equal {b}" for a, b in pairs}
    amounts = list(declared.shape)
    match node.op:
        case Slice(axis, start, count, step) if lowest(count) > 0:
            size, last = graph.types[node.inputs[0]].shape[axis], start + (count - 1) * step
            amounts += [start, last, size - 1 - start, size - 1 - last]
        case Pad(before, after):
            amounts += [*before, *after]
        case Window(pads=pads):
            amounts += pads
    return found | {Check(dim, False): f"{dim} to be at least 0" for dim in amounts if lowest(dim) < 0}
