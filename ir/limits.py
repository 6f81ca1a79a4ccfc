"""How large a model may be. Each limit is far above what real models need; past one, a model is refused at once."""

from dataclasses import dataclass

MOST_TENSOR_BYTES = 1 << 32  # at the upper bounds of its dimensions
MOST_AXES = 32
MOST_NODES = 500_000  # with functions inlined and loops unrolled
MOST_ITERATIONS = 10_000  # of all unrolled loops together
MOST_TRIPS = 1 << 30  # of a loop that no condition can end sooner: each run would take minutes
MOST_NESTING = 24  # of subgraphs and functions
FOLDED_BYTES = 1 << 29  # that constant folding may compute, besides...
FOLDED_BYTES_PER_STORED_BYTE = 32  # ...this many for each byte of the model's own constants


class LimitError(Exception):
    """A model is past a limit. The importer adds the place."""


def enforce(amount: int, most: int, what: str) -> None:
    if amount > most:
        raise LimitError(f"{what} is {amount:,}, and the limit is {most:,}")


@dataclass
class Meter:
    """A limit on a running total."""

    most: int
    what: str
    total: int = 0

    def add(self, amount: int) -> None:
        self.total += amount
        enforce(self.total, self.most, self.what)
