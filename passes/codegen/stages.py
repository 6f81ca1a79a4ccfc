"""Turning a group's elementwise nodes into a stage: a generated loop, and the operands that this layer gives it."""

from collections.abc import Callable

import numpy as np

from ir import Array, Dim, Node, Shape, TensorType
from ir.dims import highest, product
from ir.ops import ELEMENTWISE, Cast, Dequantize, Map, Quantize
from ir.ops.primitives import fma
from ir.tensors import BOOL, CODE, FLOAT, WIDE_CODE
from passes.codegen.fusion import Group, is_vector
from passes.codegen.layout import PANEL
from passes.codegen.loops import Access, Loop, Rows, c_type
from passes.codegen.step import Address, Step, Table, Value, lowering

MASK_BITS = 32  # of `per_column` in kernels/stage.h


def varying_axes(shape: Shape, result: Shape) -> list[bool]:
    """For each axis of a result, whether an operand that is broadcast to it varies along that axis."""
    return [dim != 1 for dim in (1,) * (len(result) - len(shape)) + shape]


class Stage:
    """The result is a matrix: the axes from `split` on are its columns. `fold` of its rows count as one."""

    def __init__(self, step: Step, group: Group, loop: Loop, split: int | None = None, fold: int = 1) -> None:
        self.step, self.group, self.loop, self.fold = step, group, loop, fold
        self.shape = step.type(group.head.output).shape
        self.split = max(0, len(self.shape) - 1) if split is None else split
        self.operands: list[Value] = []
        self.values: dict[str, str] = {}
        self.nodes = {node.output: node for node in group.nodes}

    def value(self, tensor: str) -> str:
        """The C name of a tensor's elements, loading or computing them on first use."""
        if tensor not in self.values:
            node = self.nodes.get(tensor)
            if node is None:
                self.values[tensor] = self._read(tensor)
            else:
                expression = self._in_lanes(node) if self.loop.vector else self._on_integers(node)
                self.values[tensor] = self.define(expression, self.step.type(tensor))
        return self.values[tensor]

    def define(self, expression: str, kind: TensorType | None = None) -> str:
        name = f"v{len(self.loop.statements)}"
        element = "vf" if self.loop.vector or kind is None else c_type(kind.dtype)
        self.loop.statements.append(f"const {element} {name} = {expression};")
        return name

    def constant(self, array: Array) -> str:
        if self.fold > 1 and array.size > 1:
            array = np.tile(array.reshape(-1), self.fold)
        return self._operand(TensorType.of(array), self.step.store(array), None)

    def finish(self, keep: bool = False) -> Value:
        """The `stage` to give a kernel. With `keep`, the one result goes to the block's `kept`, not to its tensor."""
        for name in self.group.results(self.step.graph):
            if keep:
                self.loop.statements.append(f"vf_store_over(kept + r * LANES, {self.value(name)}, lanes);")
            else:
                self._operand(self.step.type(name), self.step.at(name), self._stride(name), self.value(name))
                self._offer_overwrite(name)
        loop = self.step.variant("stage_loop", self.loop.definition())
        return {"loop": loop, "operands": Table("operand", self.operands), "per_column": self._per_column_mask()}

    def _per_column_mask(self) -> int:
        """A bit for each operand that holds one float for each column, such as a bias, for kernels to prefetch."""
        mask = 0
        for access in self.loop.accesses[:MASK_BITS]:
            if access.rows is Rows.ONE and access.by_column and access.dtype == FLOAT:
                mask |= 1 << access.index
        return mask

    def _offer_overwrite(self, result: str) -> None:
        """Each element is read before its result is written, so a result may take the place of an operand like it."""
        step = self.step
        if step.views.has_own_memory(result):
            operands = (name for name in self.values if name not in self.nodes and step.views.has_own_memory(name))
            form = step.type(result), step.stride(result)
            step.overwritable[result] = [name for name in operands if (step.type(name), step.stride(name)) == form]

    def _read(self, tensor: str) -> str:
        if self.fold > 1 and tensor in self.step.graph.constants:
            return self.constant(self.step.graph.constants[tensor])
        return self._operand(self.step.type(tensor), self.step.at(tensor), self._stride(tensor))

    def _stride(self, tensor: str) -> Dim | None:
        return self.step.views.place(tensor).stride

    def _operand(self, kind: TensorType, address: Address, stride: Dim | None, stored: str = "") -> str:
        varies = varying_axes(kind.shape, self.shape)
        by_column = bool(stored) or any(varies[self.split :])
        along = [axis for axis in range(self.split) if varies[axis]]
        if stride is None:
            stride = product(self.shape[self.split :]) * self.fold if by_column else 1
        fields: dict[str, Value] = {"data": address, "stride": stride}
        if len(along) == sum(dim != 1 for dim in self.shape[: self.split]) and (along or stored):
            rows = Rows.ALL
        elif along:
            rows = Rows.SOME
            fields["repeat"] = product(self.shape[along[-1] + 1 : self.split])
            fields["rows"] = product(self.shape[axis] for axis in along)
        else:
            rows = Rows.ONE
        self.loop.accesses.append(Access(len(self.operands), kind.dtype, rows, by_column, stored))
        self.operands.append(fields)
        return f"x{len(self.operands) - 1}"

    def _in_lanes(self, node: Node) -> str:
        if isinstance(node.op, Quantize):
            return self._quantize(node, node.op)
        first, *others = map(self.value, node.inputs)
        dtype = self.step.type(node.inputs[0]).dtype
        if dtype == CODE and node.inputs[0] in self.nodes:  # not yet rounded: that is left to the store
            first = f"vf_Round(vf_Min(vf_Max({first}, vf_splat(0)), vf_splat(255)))"
        if dtype == WIDE_CODE and node.inputs[0] in self.nodes:
            first = f"vf_Round(vf_Max({first}, vf_splat(0)))"
        if isinstance(node.op, Dequantize):
            return f"vf_Mul(vf_Sub({first}, {others[1]}), {others[0]})"
        if isinstance(node.op, Cast):
            if BOOL not in (dtype, self.step.type(node.output).dtype):  # the load, or the store, converts
                return first
            return f"vf_{'from' if dtype == BOOL else 'to'}_bool({first})"
        return f"vf_{node.kind}({', '.join([first, *others])})"

    def _quantize(self, node: Node, op: Quantize) -> str:
        """Scaling is monotonic, so a clamp before it becomes one after it, where the ends of the codes often serve."""
        x, gain, zero = node.inputs
        low, high = np.zeros((), FLOAT), np.full((), op.top, FLOAT)
        clamp, constants, bounds = self.nodes.get(x), self.step.graph.constants, self.step.bounds
        if clamp and clamp.kind in ("Relu", "Clip") and {gain, zero, *clamp.inputs[1:]} <= constants.keys():
            ends = [constants[name] for name in clamp.inputs[1:]] or [low, np.full((), np.inf, FLOAT)]
            if np.all(constants[gain] > 0) and all(
                each.ndim <= 1 and not np.isnan(each).any() for each in (*ends, constants[gain], constants[zero])
            ):
                x = clamp.inputs[0]
                low, high = (np.minimum(fma(end, constants[gain], constants[zero]), high) for end in ends)
        scaled = self.value(x)
        if np.any(constants.get(gain) != 1) or np.any(constants.get(zero) != 0):
            scaled = f"vf_Fma({scaled}, {self.value(gain)}, {self.value(zero)})"
        if np.any(low > 0.5):
            scaled = f"vf_Max({self.constant(low)}, {scaled})"
        if op.dtype == WIDE_CODE or not np.all(high > 254.5):
            return f"vf_Min({self.constant(high)}, {scaled})"
        is_modest = bounds[x].magnitude * bounds[gain].magnitude + bounds[zero].magnitude < 2**30
        return f"vf_cap_modest({scaled})" if is_modest else f"vf_Min(vf_splat(255), {scaled})"

    def _on_integers(self, node: Node) -> str:
        operands = list(map(self.value, node.inputs))
        source, target = self.step.type(node.inputs[-1]).dtype, self.step.type(node.output).dtype
        if isinstance(node.op, Map) and source == np.float64:
            return f"f64_{node.kind}({', '.join(operands)})"
        if isinstance(node.op, Map):
            return f"INT_{node.kind}({c_type(source)}, {', '.join(operands)})" + " & 1" * (source == BOOL)
        x = f"from_half({operands[0]})" if source == np.float16 else operands[0]
        if target == BOOL:
            return f"{x} != 0"
        if target == np.float16:
            return f"to_half({'to_odd_float' if source == np.float64 else '(float)'}({x}))"
        if source.kind == "f" and target.kind != "f":
            real, name = "double" if source == np.float64 else "float", target.name.upper()
            low = f"{name}_MIN" if target.kind == "i" else 0
            return f"SATURATED({c_type(target)}, {real}, {x}, {low}, {name}_MAX)"
        return f"({c_type(target)}){x}"


def epilogue(
    step: Step,
    group: Group,
    *,
    panel: bool,
    columns: Dim | None = None,
    integers: bool = False,
    scale: Callable[[Stage, str], str] = lambda stage, sums: sums,
    keep: bool = False,
) -> Value:
    """The stage that a group's head ends in. `scale` gives the head's result from what its kernel hands over."""
    columns = step.type(group.head.output).channels if columns is None else columns
    stage = Stage(step, group, Loop(vector=True, panel=panel, columns=columns))
    source = f"vf_load_over({'source' if panel else 'source + c'}, lanes)"
    sums = f"vf_from_ints(vi_bits({source}))" if integers else source
    stage.values[group.head.output] = stage.define(scale(stage, sums))
    return stage.finish(keep)


@lowering(*ELEMENTWISE, strided=True)
def elementwise(step: Step, node: Node, op: object) -> None:
    group, shape = step.group, step.type(node.output).shape
    inside = {each.output for each in group.nodes}
    touched = [name for each in group.nodes for name in each.inputs if name not in inside] + group.results(step.graph)
    dense = all(step.views.place(name).stride is None for name in touched)
    patterns = {name: varying_axes(step.type(name).shape, shape) for name in touched}

    def uniform(varies: list[bool], first: int) -> bool:
        return len({each for each, dim in zip(varies[first:], shape[first:]) if dim != 1}) <= 1

    # Rows are as long as the operands allow; short ones are joined, with their constants repeated.
    last = max(0, len(shape) - 1)
    split = next(
        axis for axis in range(last + 1) if axis == last or (dense and all(uniform(x, axis) for x in patterns.values()))
    )
    rows, columns, fold = product(shape[:split]), product(shape[split:]), 1
    repeatable = (
        not any(varies[:split]) if name in step.graph.constants else uniform(varies, 0)
        for name, varies in patterns.items()
    )
    if (
        dense
        and split == last
        and isinstance(columns, int)
        and columns % PANEL
        and columns < 4 * PANEL
        and all(repeatable)
    ):
        fold = next(n for n in (16, 8, 4, 2, 1) if rows // n * n == rows)
    loop = Loop(vector=is_vector(step.graph, node), panel=False, columns=columns * fold)
    body = Stage(step, group, loop, split, fold).finish()
    work = highest(rows * columns) * (len(group.nodes) + 2) / (16 if loop.vector else 2)
    label = "+".join(dict.fromkeys(each.kind for each in group.nodes))
    step.call("elementwise", work=work, label=label, rows=rows // fold, columns=columns * fold, body=body)
