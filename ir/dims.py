"""Dimensions: numbers, or polynomials over bounded symbols.

Arithmetic gives a plain `int` whenever the result is known, and one normal form otherwise, so `==` means
"equal at every size". There is no `<`: compare `lowest` and `highest`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias, overload

from ir.errors import require


@dataclass(frozen=True)
class Symbol:
    """A size that is known only at run time, and lies in low..high."""

    name: str
    low: int
    high: int
    typical: int | None = field(default=None, repr=False)  # the median of the samples. Terms are sorted by repr.


@dataclass(frozen=True)
class Call:
    """What a polynomial cannot express: `floordiv`, `min` or `max` of two dimensions."""

    function: str
    left: Dim
    right: Dim


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True)
class Expr:
    """A sum of products of atoms, each with a whole coefficient."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        return _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        return _sum((a + b, p * q) for a, p in self.terms for b, q in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        """Kept, because terms are sorted by it."""
        return render(self, lambda symbol: symbol.name)

    @cached_property
    def symbols(self) -> list[Symbol]:
        found: list[Symbol] = []
        for atom in (atom for atoms, _ in self.terms for atom in atoms):
            found += [atom] if isinstance(atom, Symbol) else symbols_in((atom.left, atom.right))
        return list(dict.fromkeys(found))

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """By interval arithmetic: safe, but loose. Stored locks hold sizes made from these, so they must stay."""
        low = high = 0
        for atoms, coefficient in self.terms:
            corners = [coefficient]
            for atom in atoms:
                corners = [a * b for a in (min(corners), max(corners)) for b in _atom_bounds(atom)]
            low, high = low + min(corners), high + max(corners)
        return low, high


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"floordiv": lambda a, b: a // b if b else 0, "min": min, "max": max}


def symbol(name: str, low: int, high: int, typical: int | None = None) -> Dim:
    return _atom(Symbol(name, low, high, typical))


def lowest(dim: Dim) -> int:
    return dim.bounds[0] if isinstance(dim, Expr) else dim


def highest(dim: Dim) -> int:
    return dim.bounds[1] if isinstance(dim, Expr) else dim


def typical(dim: Dim) -> int:
    """The size to choose kernels for: as in the samples, or at the upper bounds if there were none. Never a bound."""
    if not isinstance(dim, Expr):
        return dim
    symbols = symbols_in([dim])
    if all(each.typical is None for each in symbols):
        return highest(dim)
    return value_of(dim, {each.name: each.high if each.typical is None else each.typical for each in symbols})


def tight_bounds(dim: Dim) -> tuple[int, int]:
    """Slower than `lowest` and `highest`, but sees terms cancel, as in n - n // 2 or n % 7."""
    low, high = lowest(dim), highest(dim)
    for atoms, coefficient in _terms(dim):
        match atoms:
            case [Call("floordiv", dividend, int(divisor)) as quotient] if divisor > 0:
                # divisor * quotient is the dividend, less a remainder in 0..divisor - 1.
                above, below = tight_bounds((dim - coefficient * _atom(quotient)) * divisor + coefficient * dividend)
                lost = coefficient * (divisor - 1)
                return max(low, ceil_div(above - max(lost, 0), divisor)), min(high, (below - min(lost, 0)) // divisor)
    return low, high


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Dim, b: Dim) -> Dim: ...
def ceil_div(a: Dim, b: Dim) -> Dim:
    """a / b rounded up, for a positive b."""
    return (a + b - 1) // b


def truncated_div(a: Dim, b: Dim) -> Dim:
    """a / b rounded towards zero, for a b that is not negative."""
    return a // b if tight_bounds(a)[0] >= 0 else maximum(a, 0) // b - maximum(-a, 0) // b


def minimum(a: Dim, b: Dim) -> Dim:
    low, high = tight_bounds(a - b)
    return a if high <= 0 else b if low >= 0 else undecided("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    low, high = tight_bounds(a - b)
    return b if high <= 0 else a if low >= 0 else undecided("max", a, b)


def undecided(function: str, a: Dim, b: Dim) -> Dim:
    """The `min` or `max` of two dimensions, left to the run."""
    return _atom(Call(function, *sorted((a, b), key=repr)))


def value_of(dim: Dim, sizes: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]] = _FUNCTIONS) -> int:
    """The dimension when each symbol, by name, has the given size. With numpy's `functions`, sizes may be arrays."""

    def of_atom(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return sizes[atom.name]
        return functions[atom.function](value_of(atom.left, sizes, functions), value_of(atom.right, sizes, functions))

    return sum(coefficient * math.prod(map(of_atom, atoms)) for atoms, coefficient in _terms(dim))


def symbols_in(dims: Iterable[Dim]) -> list[Symbol]:
    """Each symbol once, in the order of first use."""
    return list(dict.fromkeys(symbol for dim in dims if isinstance(dim, Expr) for symbol in dim.symbols))


def as_symbol(dim: Dim) -> Symbol | None:
    """The symbol that the dimension is, if it is nothing more."""
    return next((found for found in symbols_in([dim]) if _atom(found) == dim), None)


def render(dim: Dim, spell: Callable[[Symbol], str], prefix: str = "") -> str:
    """Text that is both readable and C. `prefix` goes before `floordiv`, `min` and `max`."""

    def of_atom(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return spell(atom)
        return f"{prefix}{atom.function}({render(atom.left, spell, prefix)}, {render(atom.right, spell, prefix)})"

    products = ("*".join([str(c)] * (c != 1 or not atoms) + [*map(of_atom, atoms)]) for atoms, c in _terms(dim))
    return " + ".join(products).replace("+ -", "- ") or "0"


_assumed: ContextVar[list[tuple[Dim, Dim]] | None] = ContextVar("assumed", default=None)


def same(a: Dim, b: Dim, what: str = "sizes") -> Dim:
    """For type rules: two dimensions must be equal. If only the run can tell, the bundle checks it then."""
    if a == b:
        return a
    require(lowest(a - b) <= 0 <= highest(a - b), f"{what} differ: {a} and {b}")
    if (assumed := _assumed.get()) is not None:
        assumed.append((a, b))
    return min(a, b, key=lambda dim: (isinstance(dim, Expr), len(repr(dim)), repr(dim)))


@contextmanager
def assumptions() -> Iterator[list[tuple[Dim, Dim]]]:
    """Collect the pairs that `same` took on trust."""
    pairs: list[tuple[Dim, Dim]] = []
    token = _assumed.set(pairs)
    try:
        yield pairs
    finally:
        _assumed.reset(token)


def _terms(dim: Any) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Expr):
        return dim.terms
    require(isinstance(dim, Integral), f"{dim!r} is not a whole number, so it cannot be a dimension")
    return (((), int(dim)),) if dim else ()


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total: Counter[Monomial] = Counter()
    for atoms, coefficient in terms:
        total[tuple(sorted(atoms, key=repr))] += coefficient
    kept = sorted((term for term in total.items() if term[1]), key=lambda term: (-len(term[0]), repr(term[0])))
    return Expr(tuple(kept)) if kept and kept[0][0] else total[()]


def _atom(atom: Atom) -> Dim:
    low, high = _atom_bounds(atom)
    return low if low == high else Expr((((atom,), 1),))


def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    low, high = lowest(atom.right), highest(atom.right)
    near_zero = [n for n in (-1, 0, 1) if low <= n <= high]  # where a quotient has its extremes
    function = _FUNCTIONS[atom.function]
    corners = [function(a, b) for a in (lowest(atom.left), highest(atom.left)) for b in (low, high, *near_zero)]
    return min(corners), max(corners)


def _floordiv(a: Dim, b: Dim) -> Dim:
    require(b != 0, f"the size {a} is divided by zero")
    if isinstance(b, Expr):
        quotient = _exact_quotient(a, b)
        return _atom(Call("floordiv", a, b)) if quotient is None else quotient
    if b < 0:
        return -a // -b
    # Whole multiples of the divisor come out, so that equal quotients get one form.
    whole = _sum((atoms, c // b) for atoms, c in _terms(a) if c % b == 0 or not atoms)
    rest = a - whole * b
    if not isinstance(rest, Expr):
        return whole
    common = math.gcd(b, *(c for atoms, c in rest.terms if atoms))
    if common > 1:
        return whole + _sum((atoms, c // common) for atoms, c in rest.terms) // (b // common)
    match rest.terms:
        case [((Call("floordiv", inner, int(divisor)),), 1), *others] if divisor > 0:
            return whole + (inner + _sum(others) * divisor) // (divisor * b)
    return whole + _atom(Call("floordiv", rest, b))


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """Long division of polynomials; None if it leaves a remainder."""
    (lead, lead_coefficient), quotient = b.terms[0], _sum([])
    while a != 0:
        atoms, coefficient = _terms(a)[0]
        if Counter(lead) - Counter(atoms) or coefficient % lead_coefficient:
            return None
        step = _sum([(tuple((Counter(atoms) - Counter(lead)).elements()), coefficient // lead_coefficient)])
        quotient, a = quotient + step, a - step * b
    return quotient
