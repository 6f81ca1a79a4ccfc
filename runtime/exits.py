"""How every command ends."""

import os
import sys
from collections.abc import Callable

SUCCESS, DIFFERS, MISTAKE, INTERRUPTED = 0, 1, 2, 130


def status_of(command: Callable[[], int], mistake: type[Exception], label: str = "") -> int:
    """Run a command. An error of the type `mistake` is the user's to mend, so it is printed with no traceback."""
    try:
        status = command()
        sys.stdout.flush()
        return status
    except mistake as error:
        print(f"{label}{error}", file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        return INTERRUPTED


def drop_output() -> None:
    """Once the reader has gone, as under `| head`, so that Python's last flush does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
