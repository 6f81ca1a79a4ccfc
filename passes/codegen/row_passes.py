"""Groups that go along the same rows, as one step: see kernels/row_passes.h."""

from collections.abc import Sequence
from dataclasses import replace

from ir import Dim, Graph, TensorType
from ir.dims import highest
from ir.ops import ELEMENTWISE, Normalize, Reduce
from ir.tensors import FLOAT
from passes.codegen.fusion import Group, is_vector
from passes.codegen.loops import Access, Loop, Rows
from passes.codegen.stages import Stage
from passes.codegen.step import Address, Code, Step, Table, Value

LEAST_CHANNELS = 64  # along shorter rows, the separate kernels do better by taking several rows in one vector
BLOCK_FLOATS = 4096  # a block and its result leave room for the constants in a first cache of 48 KB
MOST_BLOCK_ROWS = 32  # by then the calls cost nothing
ROW_CYCLES, ELEMENTS_A_CYCLE = 15, 8  # of one pass, roughly


def join_row_passes(graph: Graph, groups: Sequence[Group]) -> list[Group]:
    """The groups, with each series of them that passes its rows along, and reduces them on the way, made one."""
    series: list[list[Group]] = []
    for group in groups:
        if series and _continues(graph, series[-1], group):
            series[-1].append(group)
        else:
            series.append([group])
    joined = []
    for first, *others in series:
        reduces = any(isinstance(group.head.op, Normalize | Reduce) for group in (first, *others))
        joined += [replace(first, followers=others)] if reduces else [first, *others]
    return joined


def _continues(graph: Graph, series: list[Group], group: Group) -> bool:
    made = {node.output for each in series for node in each.nodes}
    if made.isdisjoint(name for node in group.nodes for name in node.inputs):
        return False
    same_rows = graph.types[series[-1].head.output].shape[:-1] == graph.types[group.head.output].shape[:-1]
    return same_rows and _is_row_pass(graph, series[-1]) and _is_row_pass(graph, group)


def _is_row_pass(graph: Graph, group: Group) -> bool:
    head, result = group.head, graph.types[group.head.output]
    if head.op == Reduce("peak", result.rank - 1):
        return highest(graph.types[head.inputs[0]].channels) >= LEAST_CHANNELS
    if not result.rank or not (result.channels == 1 or highest(result.channels) >= LEAST_CHANNELS):
        return False
    return isinstance(head.op, Normalize) or (isinstance(head.op, ELEMENTWISE) and is_vector(graph, head))


def lower_row_passes(step: Step) -> None:
    """The current group and its followers."""
    groups = [replace(step.group, followers=[]), *step.group.followers]
    blocks = _Blocks(step, groups)
    passes = [each for group in groups for each in _passes(step, group, blocks)]
    rows, nodes = step.type(groups[0].head.output).rows, step.group.members
    work = sum(highest(step.type(node.inputs[0]).size) for node in nodes) / ELEMENTS_A_CYCLE
    step.call(
        "row_passes",
        label="+".join(dict.fromkeys(filter(None, (_label(step, group) for group in groups)))),
        work=work + highest(rows) * len(passes) * ROW_CYCLES,
        rows=rows,
        block_rows=blocks.rows,
        count=len(passes),
        passes=Table("row_pass", passes),
    )


def _label(step: Step, group: Group) -> str:
    """The profiler is not told of the arithmetic on each row's one number."""
    if isinstance(group.head.op, Reduce):
        return "peak"
    if isinstance(group.head.op, Normalize):
        return "normalize"
    return group.nodes[-1].kind if step.type(group.head.output).channels != 1 else ""


class _Blocks:
    """The places in scratch of what only the passes read."""

    def __init__(self, step: Step, groups: list[Group]) -> None:
        self.step, nodes = step, [node for group in groups for node in group.nodes]
        widest = max(highest(step.type(name).channels) for node in nodes for name in (node.output, node.inputs[0]))
        self.rows = max(1, min(BLOCK_FLOATS // max(1, widest), MOST_BLOCK_ROWS))
        inside = {node.output for node in nodes}
        private = [
            name
            for group in groups
            for name in group.results(step.graph)
            if name not in step.graph.returned and step.views.has_own_memory(name)
            if inside.issuperset(reader.output for reader in step.graph.consumers(name))
        ]
        sizes = {f"tensor {name}": step.type(name).channels * step.type(name).dtype.itemsize for name in private}
        sizes |= dict.fromkeys(("means", "gains"), FLOAT.itemsize)
        starts = step.scratch(**{name: self.rows * size for name, size in sizes.items()})
        self.means, self.gains = (Address("scratch", offset=starts[name]) for name in ("means", "gains"))
        self.places = {step.at(name): Address("scratch", offset=starts[f"tensor {name}"]) for name in private}

    def float_rows(self, tensor: str) -> Value:
        address = self.step.at(tensor)
        if address in self.places:
            return _float_rows(self.places[address], self.step.type(tensor).channels)
        return _float_rows(address, self.step.stride(tensor))


def _float_rows(address: Address, stride: Dim) -> Value:
    return {"data": address, "stride": stride, "is_block": address.region == "scratch"}


def _passes(step: Step, group: Group, blocks: _Blocks) -> list[Value]:
    head, op, x = group.head, group.head.op, group.head.inputs[0]
    if isinstance(op, Reduce):
        source, target = blocks.float_rows(x), blocks.float_rows(head.output)
        return [{"kind": Code("ROW_PEAKS"), "columns": step.type(x).channels, "source": source, "target": target}]
    columns = step.type(head.output).channels
    stage, passes = _BlockStage(step, group, Loop(vector=True, panel=False, columns=columns), blocks), list[Value]()
    if isinstance(op, Normalize):
        common, value = {"columns": columns, "source": blocks.float_rows(x)}, stage.value(x)
        if op.centred:
            passes.append({"kind": Code("ROW_MEANS"), **common, "target": _float_rows(blocks.means, 1)})
            value = f"vf_Sub({value}, {stage.in_block(blocks.means, TensorType(FLOAT, [1]))})"
        spread = {"centres": blocks.means if op.centred else None, "epsilon": op.epsilon}
        passes.append({"kind": Code("ROW_GAINS"), **common, "target": _float_rows(blocks.gains, 1), **spread})
        gain = stage.in_block(blocks.gains, TensorType(FLOAT, [1]))
        stage.values[head.output] = stage.define(f"vf_Mul({value}, {gain})")
    return [*passes, {"kind": Code("ROW_STAGE"), "columns": columns, "body": stage.finish()}]


class _BlockStage(Stage):
    """A stage some of whose operands hold only the current block."""

    def __init__(self, step: Step, group: Group, loop: Loop, blocks: _Blocks) -> None:
        super().__init__(step, group, loop)
        self.blocks = blocks

    def in_block(self, address: Address, kind: TensorType, stored: str = "") -> str:
        index, by_column = len(self.operands), bool(stored) or kind.channels != 1
        self.loop.accesses.append(Access(index, kind.dtype, Rows.BLOCK, by_column, stored))
        self.operands.append({"data": address, "stride": kind.channels})
        return f"x{index}"

    def _operand(self, kind: TensorType, address: Address, stride: Dim | None, stored: str = "") -> str:
        if address in self.blocks.places:
            return self.in_block(self.blocks.places[address], kind, stored)
        return super()._operand(kind, address, stride, stored)

    def _offer_overwrite(self, result: str) -> None:
        """A later pass may yet read any operand."""
