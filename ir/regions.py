"""What runs when: a flat graph's nodes, sorted into guarded blocks and loops.

A node lies in a loop if it depends on that loop's index; what does not is computed once, before it. A node runs
only if the run needs it, so its guard is that of its readers, with a test more where the reader is a Select.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from ir.errors import require
from ir.graph import Graph, Node
from ir.guards import ALWAYS, NEVER, Guard, both, either, weakened, when
from ir.ops import Carried, Control, Final, Iteration, Recorded, Repeat, Select, Stacked

TOP = ""  # stands for a loop's index where a node lies in no loop


@dataclass(frozen=True)
class Block:
    guard: Guard
    nodes: Sequence[Node]


@dataclass(frozen=True)
class Loop:
    guard: Guard
    start: Node  # the Iteration
    carried: Sequence[Node]
    body: Sequence["Region"]  # their guards count from the start of an iteration
    end: Node  # the Repeat
    stacked: Sequence[Node]

    @property
    def updates(self) -> list[tuple[Node, str]]:
        """Each Carried, with the tensor that it holds in the next iteration."""
        assert isinstance(self.end.op, Repeat)
        following = self.end.op.following(self.end.inputs)
        return [(node, following[node.output]) for node in self.carried]


Region: TypeAlias = Block | Loop


def has_control_flow(graph: Graph) -> bool:
    return any(isinstance(node.op, Control) for node in graph.nodes)


def regions(graph: Graph, wanted: Mapping[str, Guard] | None = None) -> list[Region]:
    """In the order in which they run. `wanted` gives the guards of outputs that not every run needs, by name."""
    if not wanted and not has_control_flow(graph):
        return [Block(ALWAYS, graph.nodes)]
    return Flow(graph, wanted).regions(TOP)


def blocks(within: Sequence[Region]) -> Iterator[Block]:
    """Those in loops too."""
    for region in within:
        yield from [region] if isinstance(region, Block) else blocks(region.body)


class Flow:
    """For each node's result: what it needs, the loops around it, and its guard. A loop is named by its index."""

    def __init__(self, graph: Graph, wanted: Mapping[str, Guard] | None = None) -> None:
        self.graph = graph
        self.turns = {node.output: turn for turn, node in enumerate(graph.nodes)}
        self.ends = {node.inputs[0]: node for node in graph.nodes if isinstance(node.op, Repeat)}
        self.loops: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
        for node in graph.nodes:
            self.loops[node.output] = self._loops_around(node)
        self.guards: defaultdict[str, Guard] = defaultdict(lambda: NEVER)
        for public, name in graph.outputs.items():
            require(not self.loops[name] or self._is_record(name), f"the output {public!r} lies in a loop")
            self.guards[name] = either(self.guards[name], (wanted or {}).get(public, ALWAYS))
        self._pass_guards_back()

    def home(self, tensor: str) -> str:
        """The innermost loop around a tensor, which is the first of them to end."""
        return min(self.loops[tensor], key=lambda index: self.turns[self.ends[index].output], default=TOP)

    def regions(self, home: str) -> list[Region]:
        markers = (Iteration, Carried, Stacked)  # these are parts of a Loop, which takes the place of its Repeat
        nodes = [x for x in self.graph.nodes if self.home(x.output) == home and not isinstance(x.op, markers)]
        found: list[Region] = []
        for (guard, are_ends), run in groupby(nodes, lambda x: (self.guards[x.output], isinstance(x.op, Repeat))):
            members = list(run)
            found += map(self._loop, members) if are_ends else [Block(guard, members)]
        return found

    def _loop(self, end: Node) -> Loop:
        index, graph = end.inputs[0], self.graph
        start = graph.nodes[self.turns[index]]
        carried = [node for node in graph.consumers(index) if isinstance(node.op, Carried)]
        stacked = [node for node in graph.consumers(end.output) if isinstance(node.op, Stacked)]
        return Loop(self.guards[end.output], start, carried, self.regions(index), end, stacked)

    def _loops_around(self, node: Node) -> frozenset[str]:
        if isinstance(node.op, Final | Stacked | Recorded):
            return self.loops[node.inputs[0]]
        around = frozenset[str]().union(*(self.loops[name] for name in self.graph.needs(node)))
        if isinstance(node.op, Iteration):
            require(node.output in self.ends, f"the loop that {node.output!r} opens has no end")
            return around | {node.output}
        return around - {node.inputs[0]} if isinstance(node.op, Repeat) else around

    def _pass_guards_back(self) -> None:
        for node in reversed(self.graph.nodes):
            if isinstance(node.op, Recorded):
                continue
            guard = self.guards[node.output] = self._testable(self.guards[node.output], node.output)
            home, needs = self.home(node.output), self.graph.needs(node)
            match node.op:
                case Select():
                    condition, a, b, *definers = needs
                    self._demand([condition, *definers], guard, home)
                    self._demand([a], both(guard, when(condition)), home)
                    self._demand([b], both(guard, when(condition, False)), home)
                case Repeat():
                    self._demand(needs, ALWAYS, node.inputs[0])
                case Iteration() | Carried():  # read even if the loop never runs
                    count = self.ends[node.output if isinstance(node.op, Iteration) else node.inputs[0]].output
                    self._demand([x for x in needs if home not in self.loops[x]], self.guards[count], self.home(count))
                case Final() | Stacked():
                    self._demand(needs[:1], guard, home)
                case _:
                    self._demand(needs, guard, home)
        for node in self.graph.nodes:
            if isinstance(node.op, Recorded):
                self.guards[node.output] = self.guards[node.inputs[0]]

    def _demand(self, tensors: Sequence[str], guard: Guard, home: str) -> None:
        """Note that something in the loop `home` reads these tensors, under a guard."""
        for name in tensors:
            outward, loop = guard, home
            while loop not in (TOP, self.home(name)):
                count, enters = self.ends[loop].output, self.graph.nodes[self.turns[loop]].inputs[0]
                outward, loop = both(both(self.guards[count], when(enters)), outward), self.home(count)
            self.guards[name] = either(self.guards[name], outward)

    def _testable(self, guard: Guard, tensor: str) -> Guard:
        """A node that the model computes before a condition cannot wait for it."""

        def is_ready(condition: str) -> bool:
            is_earlier = self.turns.get(condition, -1) < self.turns[tensor]
            return is_earlier and self.loops[condition] <= self.loops[tensor] and condition not in self.graph.constants

        return weakened(guard, is_ready)

    def _is_record(self, tensor: str) -> bool:
        return isinstance(self.graph.nodes[self.turns[tensor]].op, Recorded)
