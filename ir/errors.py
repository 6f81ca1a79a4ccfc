"""The two kinds of failure: a mistake of the user's, and a graph that breaks a rule."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake that the user can mend. The command prints it without a traceback and exits 2."""

    def __init__(self, cause: str, *, place: str, cure: str) -> None:
        super().__init__(cause)
        self.cause, self.place, self.cure = cause, place, cure

    def __str__(self) -> str:
        parts = {"error: ": self.cause, "  in:  ": self.place, "  fix: ": self.cure}
        return "\n".join(label + text.replace("\n", "\n       ") for label, text in parts.items())


class GraphError(Exception):
    """A broken invariant of the IR. Whoever catches it knows whom to blame: the model or a pass."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise GraphError(message)


def nearest(word: str, known: Iterable[str]) -> str:
    """The known names that are most like a misspelt one, quoted for a message."""
    return ", ".join(map(repr, difflib.get_close_matches(word, list(known), n=3, cutoff=0)))
