"""Matrix products."""

from collections import Counter
from dataclasses import dataclass

from ir import ops
from ir.dims import Dim, product
from ir.errors import require
from ir.onnx.layers import matmul
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value


@importer("MatMul")
def matrix_product(site: Site, a: Value, b: Value) -> Value:
    return matmul(a, b)


@importer("Gemm")
def gemm(
    site: Site,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = a.move_axis(-1, -2) if transA and a.rank > 1 else a, b.transpose(1, 0) if transB else b
    offset = _scaled(c, beta) if c and beta else None
    if offset and alpha == 1 and offset.shape in (b.shape[1:], (1, *b.shape[1:])):
        return matmul(a, b, offset.reshape(offset.size))
    result = _scaled(matmul(a, b), alpha)
    return result + offset if offset else result


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else (x.cast("float32" if x.dtype.kind == "f" else "float64") * factor).cast(x.dtype)


@dataclass(frozen=True)
class _Labelled:
    """An operand of Einsum, with a letter for each axis."""

    value: Value
    labels: str

    def size(self, label: str) -> Dim:
        return self.value.shape[self.labels.index(label)]

    def ordered(self, labels: str) -> Value:
        return self.value.transpose(*map(self.labels.index, labels))

    def grouped(self, *groups: str) -> Value:
        return self.ordered("".join(groups)).reshape(*(product(map(self.size, group)) for group in groups))

    def summed_but_for(self, wanted: str) -> "_Labelled":
        x = self.value
        for axis in reversed([axis for axis, label in enumerate(self.labels) if label not in wanted]):
            x = (x if x.shape[axis] == 1 else x.reduce("sum", axis)).split_axis(axis)
        return _Labelled(x, "".join(label for label in self.labels if label in wanted))

    def diagonal(self) -> "_Labelled":
        """With each repeated letter once."""
        if not (label := next((each for each in self.labels if self.labels.count(each) > 1), "")):
            return self
        size, pair = self.size(label), (self.labels.index(label), self.labels.rindex(label))
        others = [axis for axis in range(len(self.labels)) if axis not in pair]
        squares = self.value.transpose(*others, *pair).reshape(*(self.value.shape[i] for i in others), size * size)
        entries = squares.take(-1, squares.emitter.apply(ops.Iota(size)) * (size + 1))
        return _Labelled(entries, "".join(self.labels[axis] for axis in others) + label).diagonal()


@importer("Einsum")
def einsum(site: Site, *operands: Value, equation: str) -> Value:
    sources, arrow, target = equation.replace(" ", "").partition("->")
    terms = sources.split(",")
    require(len(terms) == len(operands), f"{equation!r} does not have {len(operands)} operands")
    hidden = [x.rank - len(term) + 3 if "..." in term else 0 for x, term in zip(operands, terms)]
    dots = "".join(chr(0x100 + axis) for axis in range(max(hidden)))  # letters for the axes of an ellipsis
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, hidden)]
    require([len(term) for term in terms] == [x.rank for x in operands], f"{equation!r} does not fit the operands")
    once = sorted(label for label, count in Counter("".join(terms)).items() if count == 1 and label not in dots)
    target = target.replace("...", dots) if arrow else dots + "".join(once)
    result, *others = (_Labelled(x, term).diagonal() for x, term in zip(operands, terms))
    for index, other in enumerate(others, 2):
        result = _contract(result, other, target + "".join(terms[index:]))
    return result.summed_but_for(target).ordered(target)


def _contract(a: _Labelled, b: _Labelled, wanted: str) -> _Labelled:
    def needed(x: _Labelled, other: _Labelled) -> _Labelled:
        """Without the axes that only broadcast, and those that nothing else has."""
        stretched = [k for k in x.labels if k in other.labels and x.size(k) == 1 != other.size(k)]
        return x.summed_but_for("".join(k for k in wanted + other.labels if k not in stretched))

    a = needed(a, b := needed(b, a))
    b = needed(b, a)
    batch, inner = ("".join(k for k in a.labels if k in b.labels and (k in wanted) == kept) for kept in (True, False))
    rows, columns = ("".join(k for k in x.labels if k not in batch + inner) for x in (a, b))
    left = a.grouped(batch, rows, inner)
    right = b.grouped(batch, inner, columns)
    result = matmul(left, right) if inner else left * right
    return _Labelled(result.reshape(*map(a.size, batch + rows), *map(b.size, columns)), batch + rows + columns)
