"""The wall time and peak memory of a command.

A child starts with its parent's peak memory on record, so the command is launched from this small script, not from
the benchmark's own large process.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class CommandFailed(Exception):
    """Its text is the end of the command's error output."""


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the command or of its largest child
    last_line: str  # of its standard output


def measure(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> Cost:
    done = subprocess.run([sys.executable, "-I", __file__, *command], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise CommandFailed("\n".join(done.stderr.splitlines()[-6:]))
    return Cost(*json.loads(done.stdout))


def main() -> None:
    start = time.perf_counter()
    done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - start
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024  # Linux counts in KiB
    print(json.dumps([seconds, megabytes, done.stdout.strip().rpartition("\n")[2]]))
    sys.exit(done.returncode)


if __name__ == "__main__":
    main()
