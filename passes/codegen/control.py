"""Branches and loops as steps that jump. See kernels/control.h."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from ir import Dim, Node
from ir.dims import as_symbol, highest, product
from ir.guards import ALWAYS, Guard, when
from ir.ops import Final, Recorded, Select, Stacked
from ir.regions import Loop
from passes.codegen.fusion import Group
from passes.codegen.step import Address, Step, Table, Value, lowering

COUNTER_BYTES = 8
_WIDEN = "give the model a smaller input, or export it with a greatest trip count"


@contextmanager
def guarded(step: Step, guard: Guard) -> Iterator[None]:
    """The steps added meanwhile run only if the guard holds."""
    if guard == ALWAYS:
        yield
        return
    tests: list[Value] = []
    for path in guard:
        tests += [*([step.at(test.tensor), test.wanted] for test in path), [None, False]]
    step.call("guard", file="control", tests=Table("guard_test", tests), count=len(tests))
    first = len(step.calls)
    yield
    if distance := len(step.calls) - first:
        jump = step.calls[first - 1]
        step.calls[first - 1] = replace(jump, arguments={**jump.arguments, "distance": distance})
    else:
        step.calls.pop()


@contextmanager
def repeated(step: Step, loop: Loop, spans: list[range]) -> Iterator[None]:
    """The steps added meanwhile are the body of the loop. Those that repeat are noted in `spans`."""
    index, step.group = step.at(loop.start.output), Group([loop.start])
    lengths = {node: step.temporary(COUNTER_BYTES) for node in loop.stacked}
    _assign(step, dict.fromkeys([index, *lengths.values()], 0))
    for node in loop.carried:
        _take(step, node.output, node.inputs[1])
    with guarded(step, when(loop.start.inputs[0])):
        first = len(step.calls)
        yield
        step.group = Group([loop.end])
        for node, length in lengths.items():
            capacity = step.type(node.output).shape[0]
            _append(step, node, length, f"the loop runs more than {highest(capacity)} times: {_WIDEN}")
        again = _hand_over(step, loop)
        step.call("repeat", file="control", index=index, again=again, distance=len(step.calls) + 1 - first)
        spans.append(range(first, len(step.calls)))
    copy_bytes(step, index, step.at(loop.end.output), COUNTER_BYTES)
    for node in loop.stacked:
        assert isinstance(node.op, Stacked)
        if node.op.counted and (symbol := as_symbol(node.op.length)):
            copy_bytes(step, index, step.size_slot(symbol), COUNTER_BYTES)


def copy_bytes(step: Step, source: Address, target: Address, count: Dim) -> None:
    step.call("deliver", file="elementwise", work=count // 16, source=source, target=target, bytes=count)


@lowering(Select)
def select(step: Step, node: Node, op: Select) -> None:
    condition, a, b = node.inputs
    for wanted, chosen in ((True, a), (False, b)):
        with guarded(step, when(condition, wanted)):
            _take(step, node.output, chosen, _differing(step, node.output, a, b))


@lowering(Final)
def final(step: Step, node: Node, op: Final) -> None:
    _take(step, node.output, node.inputs[1])


@lowering(Recorded)
def record(step: Step, node: Node, op: Recorded) -> None:
    symbol = as_symbol(op.shape[0])
    assert symbol
    _append(step, node, step.size_slot(symbol), fault="")


def _hand_over(step: Step, loop: Loop) -> Address:
    """Give each carried value its next one. Returns where the flag for another iteration is."""
    updates = {node.output: following for node, following in loop.updates if following != node.output}

    def saved(tensor: str) -> Address:
        """A value that is about to be replaced, as when two swap, is copied first."""
        if step.views.place(tensor).root not in updates:
            return step.at(tensor)
        copy = step.temporary(size := _bytes(step, tensor))
        copy_bytes(step, step.at(tensor), copy, size)
        return copy

    again, sources = saved(loop.end.inputs[1]), {name: saved(following) for name, following in updates.items()}
    sizes: dict[Address, Dim] = {}
    for node in (node for node in loop.carried if node.output in updates):
        following = updates[node.output]
        changing = _differing(step, node.output, node.inputs[1])
        for axis, (now, then) in enumerate(zip(step.type(node.output).shape, step.type(following).shape)):
            if axis in changing and highest(then) > highest(now):
                fault = f"axis {axis} of {following!r} grows past {highest(now)} in a loop: {_WIDEN}"
                step.call("check", file="elementwise", fault=fault, value=highest(now) - then, exact=False)
            elif axis not in changing and now != then:
                fault = f"the model cannot run at these sizes: it needs {now} to equal {then}"
                step.call("check", file="elementwise", fault=fault, value=now - then, exact=True)
        copy_bytes(step, sources[node.output], step.at(node.output), _bytes(step, following))
        sizes |= _sizes_from(step, node.output, following, changing)
    _assign(step, sizes)
    return again


def _take(step: Step, result: str, source: str, axes: list[int] | None = None) -> None:
    """Copy a tensor, and set the result's own symbols to its sizes."""
    _assign(step, _sizes_from(step, result, source, _differing(step, result, source) if axes is None else axes))
    copy_bytes(step, step.at(source), step.at(result), _bytes(step, source))


def _differing(step: Step, result: str, *sources: str) -> list[int]:
    """The axes along which a result has a symbol of its own."""
    sizes = zip(step.type(result).shape, *(step.type(name).shape for name in sources))
    return [axis for axis, (own, *others) in enumerate(sizes) if as_symbol(own) and own not in others]


def _sizes_from(step: Step, result: str, source: str, axes: list[int]) -> dict[Address, Dim]:
    symbols = {axis: as_symbol(step.type(result).shape[axis]) for axis in axes}
    return {step.size_slot(symbol): step.type(source).shape[axis] for axis, symbol in symbols.items() if symbol}


def _assign(step: Step, values: Mapping[Address, Dim]) -> None:
    if values:
        targets, numbers = Table("counter_address", list(values)), Table("int64_t", list(values.values()))
        step.call("assign", file="control", targets=targets, values=numbers, count=len(values))


def _append(step: Step, node: Node, filled: Address, fault: str) -> None:
    """Add a node's last operand to the end of its result. With no `fault`, what does not fit is left out."""
    source, kind = node.inputs[-1], step.type(node.output)
    entry = product(kind.shape[1:])
    step.call(
        "append",
        file="control",
        fault=fault,
        source=step.at(source),
        target=step.at(node.output),
        filled=filled,
        count=1 if isinstance(node.op, Stacked) or entry == 0 else step.type(source).size // entry,
        capacity=highest(kind.shape[0]),
        entry_bytes=entry * kind.dtype.itemsize,
        optional=not fault,
    )


def _bytes(step: Step, tensor: str) -> Dim:
    kind = step.type(tensor)
    return kind.size * kind.dtype.itemsize
