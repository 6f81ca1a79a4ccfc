"""Branches and loops in ONNX: each guarded block is an If, and each loop a Loop."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from ir.graph import Graph
from ir.guards import ALWAYS, Guard
from ir.onnx.export.writer import Operand, Writer, element_type, exporter
from ir.ops import Final, Select
from ir.regions import TOP, Block, Flow, Loop, Region, has_control_flow
from ir.tensors import BOOL, INDEX, TensorType

Body = Callable[[], Sequence[Operand]]  # writes the nodes of a subgraph, and gives its results


def write_nodes(writer: Writer, graph: Graph) -> None:
    if has_control_flow(graph):
        flow = Flow(graph)
        RegionWriter(writer, flow).write(flow.regions(TOP))
    else:
        for node in graph.nodes:
            writer.write(node)


@exporter(Select)
def select(writer: Writer, op: Select, condition: str, a: str, b: str) -> str:
    return _branch(writer, condition, lambda: [a], lambda: [b], [writer.result])[0]


@exporter(Final)
def final(writer: Writer, op: Final, count: str, carried: str) -> str:
    return carried  # after its loop, that name stands for the last value


class RegionWriter:
    def __init__(self, writer: Writer, flow: Flow) -> None:
        self.writer, self.graph = writer, flow.graph
        self.readers: dict[str, set[str]] = {name: {""} for name in self.graph.returned}  # "" is the model's caller
        for node in self.graph.nodes:
            for name in self.graph.needs(node):
                self.readers.setdefault(name, set()).add(node.output)

    def write(self, regions: Sequence[Region]) -> None:
        for region in regions:
            if region.guard == ALWAYS:
                self._unguarded(region)
            else:
                self._guarded(region)

    def _unguarded(self, region: Region) -> None:
        if isinstance(region, Block):
            for node in region.nodes:
                self.writer.write(node)
        else:
            self._loop(region)

    def _guarded(self, region: Region) -> None:
        """What a skipped region would have computed is empty, or zero. Nothing reads it."""
        writer = self.writer
        nodes = region.nodes if isinstance(region, Block) else [*region.carried, *region.stacked, region.end]
        inside = {node.output for node in nodes}
        results = [node.output for node in nodes if not self.readers.get(node.output, set()) <= inside]
        kinds = [writer.types[name] for name in results]

        def run() -> list[str]:
            writer.rename(results)
            self._unguarded(region)
            return results

        def skip() -> list[Operand]:
            return [np.zeros([0] * kind.rank, kind.dtype) for kind in kinds]

        if results:
            writer.begin(nodes[0].name)
            writer.rename(results, _branch(writer, self._test(region.guard), run, skip, kinds))

    def _test(self, guard: Guard) -> Operand:
        writer = self.writer
        holds: Operand = np.array(False)
        for path in guard:
            passes: Operand = np.array(True)
            for test in path:
                passes = writer.node("And", passes, test.tensor if test.wanted else writer.node("Not", test.tensor))
            holds = writer.node("Or", holds, passes)
        return holds

    def _loop(self, loop: Loop) -> None:
        writer, index, count = self.writer, loop.start.output, loop.end.output
        carried, stacked = [node.output for node in loop.carried], [node.output for node in loop.stacked]
        flag, counter = TensorType(BOOL, ()), TensorType(INDEX, ())
        carried_kinds = [counter, *(writer.types[name] for name in carried)]  # the count is carried too

        def body() -> list[Operand]:
            self.write(loop.body)
            following = [writer.node("Add", index, np.int64(1)), *(name for _, name in loop.updates)]
            return [loop.end.inputs[1], *following, *(node.inputs[1] for node in loop.stacked)]

        writer.begin(loop.start.name)
        taken = dict(zip([index, "", count, *carried], [counter, flag, *carried_kinds]))
        given = [flag, *carried_kinds, *(writer.types[node.inputs[1]] for node in loop.stacked)]
        initial: list[Operand] = [np.int64(0), *(node.inputs[1] for node in loop.carried)]
        subgraph, results = _subgraph(writer, body, given, taken), [count, *carried, *stacked]
        enters = loop.start.inputs[0]
        writer.rename(results, writer.node_with_outputs(len(results), "Loop", "", enters, *initial, body=subgraph))
        for name in stacked:  # a loop that never ran does not know the other axes
            sizes = writer.reshape(count, [1]), writer.sizes(writer.types[name].shape[1:])
            shape = writer.node("Concat", *sizes, axis=0)
            writer.rename([name], [writer.node("Reshape", name, shape, allowzero=1)])


def _branch(writer: Writer, condition: Operand, then: Body, otherwise: Body, kinds: list[TensorType]) -> list[str]:
    branches = {"then_branch": _subgraph(writer, then, kinds), "else_branch": _subgraph(writer, otherwise, kinds)}
    return writer.node_with_outputs(len(kinds), "If", condition, **branches)


def _subgraph(
    writer: Writer, body: Body, kinds: list[TensorType], inputs: dict[str, TensorType] | None = None
) -> onnx.GraphProto:
    inputs = inputs or {}
    with writer.subgraph(len(inputs)) as (subgraph, names):
        for info, name, (tensor, kind) in zip(subgraph.input, names, inputs.items()):
            info.CopyFrom(_of_rank(name, kind))
            if tensor:
                writer.rename([tensor], [name])
        results = [writer.node("Identity", each) for each in body()]
        subgraph.output.extend(map(_of_rank, results, kinds))
    return subgraph


def _of_rank(name: str, kind: TensorType) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, element_type(kind.dtype), [None] * kind.rank)
