"""Results that differ by a condition which only the run knows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ir import ops
from ir.errors import require
from ir.onnx.blame import MismatchError
from ir.onnx.values import Value
from ir.tensors import INDEX


@dataclass(frozen=True, eq=False)
class Either:
    """Two results that one tensor cannot stand for, as when their ranks differ, or that are worth knowing exactly.

    Each node that reads it is imported once for each, until the two agree again.
    """

    condition: Value
    then: Any
    otherwise: Any


def on_both_sides(condition: Value, side: Callable[[bool], list[Any]], assumed: dict[str, bool]) -> list[Any]:
    """What `side(True)` gives if the condition holds, and otherwise what `side(False)` gives.

    If one side cannot run, a run that takes it fails here. The nodes after this one may then assume the other.
    """
    outcomes, failures = {}, []
    for holds in (True, False):
        try:
            outcomes[holds] = side(holds)
        except MismatchError as failure:  # as when a branch is for inputs of another size
            failures.append(failure)
    if not outcomes:
        raise failures[0]
    if failures:
        [(holds, results)] = outcomes.items()
        assumed[condition.name] = holds
        return _only_if(condition if holds else ~condition, results)
    return [_choose(condition, a, b) for a, b in zip(outcomes[True], outcomes[False], strict=True)]


def decided(result: Any, assumed: Mapping[str, bool]) -> Any:
    """A result, given which way some conditions went."""
    if not isinstance(result, Either):
        return result
    if (holds := assumed.get(result.condition.name)) is None:
        return Either(result.condition, decided(result.then, assumed), decided(result.otherwise, assumed))
    return decided(result.then if holds else result.otherwise, assumed)


def settled(result: Any) -> Any:
    """One tensor in place of an Either, where nothing else will do."""
    if not isinstance(result, Either):
        return result
    a, b = settled(result.then), settled(result.otherwise)
    first, second = (each.type if isinstance(each, Value) else "no tensor" for each in (a, b))
    require(_are_alike(a, b), f"only the run can tell whether it is {first} or {second}, but its rank must be fixed")
    return _select(result.condition, a, b)


def _choose(condition: Value, a: Any, b: Any) -> Any:
    if a is b:
        return a
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        pairs = list(zip(a, b))
        if all(_are_alike(*pair) for pair in pairs):
            return [_select(condition, *pair) for pair in pairs]
    if not _are_alike(a, b):
        return Either(condition, a, b)
    if a.known is None or b.known is None:
        return _select(condition, a, b)
    is_same = a.name == b.name or (a.shape == b.shape and bool((a.known == b.known).all()))
    return a if is_same else Either(condition, a, b)


def _are_alike(a: Any, b: Any) -> bool:
    return isinstance(a, Value) and isinstance(b, Value) and (a.dtype, a.rank) == (b.dtype, b.rank)


def _select(condition: Value, a: Value, b: Value) -> Value:
    return a if a.name == b.name else condition.apply(ops.Select.between(condition.name, a.shape, b.shape), a, b)


def _only_if(condition: Value, results: list[Any]) -> list[Any]:
    """The results, or a failed run: an index is out of range unless the condition holds."""
    tensors = [each for each in results if isinstance(each, Value)]
    checked = [each for each in tensors if each.known is None] or tensors
    index = (~condition).cast(INDEX)
    return [each.unsqueeze(0).take(0, index) if each in checked else each for each in results]
