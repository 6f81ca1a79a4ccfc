"""Which function imports which ONNX operator."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Importer: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Importer)

OLDEST_OPSET = 7
MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's own operators
IMPORTERS: dict[tuple[str, str], dict[int, Importer]] = {}  # by domain and operator, then by first opset


def importer(*operators: str, domain: str = "", since_opset: int = 1) -> Callable[[F], F]:
    """Register a function that reduces ONNX operators to core ones, from an opset on.

    It is called with a `Site`, then the node's inputs as `Value`s (None where one is left out), then its attributes
    by keyword. It returns a `Value`, or a tuple of them for several outputs; a list is an ONNX sequence. A later
    registration replaces an earlier one.
    """

    def register(function: F) -> F:
        for operator in operators:
            IMPORTERS.setdefault((canonical(domain), operator), {})[since_opset] = function
        return function

    return register


def find_importer(domain: str, operator: str, opset: int) -> Importer | None:
    versions = IMPORTERS.get((domain, operator), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def canonical(domain: str | None) -> str:
    """The default domain has two names."""
    return "" if domain in (None, "ai.onnx") else str(domain)
