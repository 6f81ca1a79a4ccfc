"""Turning what goes wrong during import into a message that names the place."""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import onnx_graphsurgeon as gs

from ir import limits
from ir.errors import GraphError, UserError
from ir.onnx.structure import DAMAGED

# How nonsense in a model shows: in our importers, in onnx or in onnx-graphsurgeon.
_SYMPTOMS = (ArithmeticError, AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError)
_SYMPTOMS_IN_LIBRARIES = (gs.OnnxGraphSurgeonException, onnx.checker.ValidationError)


class MismatchError(UserError):
    """A node's operands do not fit it, so no engine could run it."""


class TooLargeError(UserError):
    """The model is past a limit."""


@contextmanager
def blaming(place: str, ours: bool = True) -> Iterator[None]:
    """A fault in a user's own importer keeps its traceback."""
    try:
        yield
    except (limits.LimitError, MemoryError) as error:
        cure = "Use a smaller model, or lower bounds under `shapes` or `bounds`."
        cause = f"the model is too large: {str(error) or 'memory ran out'}"
        raise TooLargeError(cause, place=place, cure=cure) from None
    except GraphError as error:
        cure = "Check the sizes under `shapes`. If they are right, the model is damaged: export it again."
        raise MismatchError(str(error), place=place, cure=cure) from error
    except (*_SYMPTOMS, *_SYMPTOMS_IN_LIBRARIES) as error:
        if not ours:
            raise
        cause = f"its inputs or attributes are not valid ({type(error).__name__}: {error})"
        raise MismatchError(cause, place=place, cure=DAMAGED) from error
