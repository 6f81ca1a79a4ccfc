"""Operators' attributes and dimensions as JSON."""

import operator
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import UnionType
from typing import Any, Unpack, get_args, get_origin, get_type_hints

import numpy as np

from ir import dims
from ir.dims import Atom, Dim, Expr, Symbol
from ir.errors import require
from ir.ops import Op

FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "floordiv": operator.floordiv,
    "min": partial(dims.undecided, "min"),
    "max": partial(dims.undecided, "max"),
}
_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def encode(value: Any) -> Any:
    if isinstance(value, Expr):
        return {"sum": [[coefficient, *map(_encode_atom, atoms)] for atoms, coefficient in value.terms]}
    if isinstance(value, tuple):
        return list(map(encode, value))
    return value.item() if isinstance(value, np.generic) else value


def decode(value: Any) -> Any:
    """Dimensions come out in normal form, but with the bounds that they had: no `min` or `max` is decided anew."""
    match value:
        case list():
            return tuple(map(decode, value))
        case {"sum": list(terms)}:
            return sum(dims.product(map(_dimension, term)) for term in terms)
        case {"symbol": [str(name), int(low), int(high)]} if 0 <= low <= high:
            return dims.symbol(name, low, high)
        case {"function": [str(name), left, right]}:
            return FUNCTIONS[name](_dimension(left), _dimension(right))
    require(not isinstance(value, dict), "a dimension is malformed")
    return value


def decode_op(kind: type[Op], attributes: Mapping[str, Any]) -> Op:
    """Attributes end up in C, so each must be of the type that its field declares."""
    values = {name: decode(value) for name, value in attributes.items()}
    for name, value in values.items():
        require(_conforms(value, _hints(kind)[name]), f"the attribute {name!r} of {kind.__name__} cannot be {value!r}")
    return kind(**values)


def _encode_atom(atom: Atom) -> dict[str, list[Any]]:
    if isinstance(atom, Symbol):
        return {"symbol": [atom.name, atom.low, atom.high]}
    return {"function": [atom.function, encode(atom.left), encode(atom.right)]}


def _dimension(value: Any) -> Dim:
    require(isinstance(dim := decode(value), int | Expr), f"{dim!r} is not a dimension")
    return dim


def _conforms(value: Any, hint: Any) -> bool:
    parts = get_args(hint)
    if isinstance(hint, UnionType):
        return any(_conforms(value, part) for part in parts)
    if get_origin(hint) is not tuple:
        return not isinstance(hint, type) or hint is Any or isinstance(value, int | float if hint is float else hint)
    if not isinstance(value, tuple):
        return False
    if parts and parts[-1] is ...:
        return all(_conforms(each, parts[0]) for each in value)
    if parts and get_origin(parts[-1]) is Unpack:  # as in tuple[str, *tuple[float, ...]]
        return all(map(_conforms, value, parts[:-1])) and _conforms(value[len(parts) - 1 :], *get_args(parts[-1]))
    return len(value) == len(parts) and all(map(_conforms, value, parts))
