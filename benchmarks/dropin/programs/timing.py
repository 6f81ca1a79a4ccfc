"""What the programs share. Like them, it knows nothing of Octavo."""

import json
import time
from collections.abc import Callable, Sequence
from typing import Any


def report(sessions: Sequence[Any], work: Callable[[Any], Any], items: Sequence[Any]) -> None:
    """Print, as JSON, the results of the work and the seconds that each session's `run` took for them."""
    work(items[0])  # both engines touch their memory for the first time here
    seconds = [0.0] * len(sessions)

    def timed(index: int, run: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            outputs = run(*arguments)
            seconds[index] += time.perf_counter() - start
            return outputs

        return call

    for index, session in enumerate(sessions):
        session.run = timed(index, session.run)
    results = [work(item) for item in items]
    print(json.dumps({"results": results, "seconds": seconds}))
