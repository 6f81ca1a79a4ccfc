"""Operators, their attributes and dimensions as JSON."""

import operator
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import UnionType
from typing import Any, Unpack, get_args, get_origin, get_type_hints

import numpy as np

from ir import dims
from ir.dims import Atom, Dim, Expr, Symbol
from ir.errors import UserError, require
from ir.onnx.export import names
from ir.ops import Op

FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "floordiv": operator.floordiv,
    "min": partial(dims.undecided, "min"),
    "max": partial(dims.undecided, "max"),
}
_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def _inverse(table: Mapping[str, str]) -> dict[str, str]:
    return {value: key for key, value in table.items()}


_STORED_OPERATORS = {stored.operator: name for name, stored in names.OPERATORS.items()}
_STORED_FUNCTIONS = _inverse(names.FUNCTIONS)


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
        case {"symbol": [str(name), int(low), int(high), int(typical)]} if 0 <= low <= typical <= high:
            return dims.symbol(name, low, high, typical)
        case {"function": [str(name), left, right]}:
            return FUNCTIONS[name](_dimension(left), _dimension(right))
    require(not isinstance(value, dict), "a dimension is malformed")
    return value


def encode_op(op: Op) -> dict[str, Any]:
    """An operator and its attributes, under their stored names."""
    name = _STORED_OPERATORS.get(type(op), names.CUSTOM + type(op).__name__)
    stored_fields = _inverse(names.OPERATORS[name].fields) if name in names.OPERATORS else {}
    attributes = {}
    for field, value in op.attributes.items():
        key = stored_fields.get(field, field)
        names_functions = (name, key) in names.FUNCTION_ATTRIBUTES
        attributes[key] = encode(_translated(value, _STORED_FUNCTIONS) if names_functions else value)
    return {"op": name, "attributes": attributes}


def decode_op(name: str, attributes: Mapping[str, Any], place: str) -> Op:
    """Attributes end up in C, so each must be of the type that its field declares."""
    stored, values = _find_operator(name, place), {}
    for key, encoded in attributes.items():
        field, value = stored.fields.get(key, key), decode(encoded)
        if (name, key) in names.FUNCTION_ATTRIBUTES:
            value = _translated(value, names.FUNCTIONS)
        require(field in _hints(stored.operator), f"{name} has no attribute {key!r}")
        conforms = _conforms(value, _hints(stored.operator)[field])
        require(conforms, f"the attribute {key!r} of {name} cannot be {value!r}")
        values[field] = value
    return stored.operator(**values)


def _find_operator(name: str, place: str) -> names.Stored:
    if name in names.OPERATORS:
        return names.OPERATORS[name]
    if not name.startswith(names.CUSTOM):
        raise UserError(f"the operator {name!r} is not known", place=place, cure="Upgrade Octavo.")
    if (class_name := name.removeprefix(names.CUSTOM)) not in Op.classes:
        cure = "List the file that defines it under `plugins`, as in the build that wrote this model."
        raise UserError(f"the operator {class_name!r} is not known", place=place, cure=cure)
    return names.Stored(Op.classes[class_name], {})


def _translated(value: Any, functions: Mapping[str, str]) -> Any:
    """An attribute with other names for its functions. Those of plug-ins keep theirs."""
    if isinstance(value, tuple):
        return tuple(_translated(each, functions) for each in value)
    return functions.get(value, value)


def _encode_atom(atom: Atom) -> dict[str, list[Any]]:
    if isinstance(atom, Symbol):
        typical = [] if atom.typical is None else [atom.typical]
        return {"symbol": [atom.name, atom.low, atom.high, *typical]}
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
