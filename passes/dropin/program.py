"""Running the user's program as it is, in a process of its own."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ir import UserError

STARTUP = Path(__file__).with_name("startup")
PROGRAM_HELP = "PROGRAM is a Python script, `-m MODULE` or a command that starts Python. The rest is passed to it."


def parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Octavo's options, which end with the folder, and the command line of the program."""
    parser.add_argument("folder", metavar="DIR", type=Path, help="the recording: a folder for each model")
    end = next((index + 1 for index, word in enumerate(argv) if not word.startswith("-")), len(argv))
    options, program = parser.parse_args(argv[:end]), list(argv[end:])
    if not program:
        parser.error("give the program after the folder, as in: DIR app.py")
    if program[0] in ("--no-build", "--help", "-h"):  # Python would take them for its own
        parser.error(f"give {program[0]} before the folder")
    return options, _command_line(*program)


def _command_line(name: str, *arguments: str) -> list[str]:
    if _is_launcher(name):
        return [os.path.abspath(name), *arguments]
    if name.startswith("-") or os.path.exists(name):
        return [sys.executable, name, *arguments]
    if shutil.which(name):
        return [name, *arguments]
    raise UserError("there is no such script or command", place=name, cure=PROGRAM_HELP)


def _is_launcher(path: str) -> bool:
    """Whether a file runs by itself, as another environment's `bin/python` or a shell script does."""
    if path.endswith(".py") or not (os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK)):
        return False
    with open(path, "rb") as file:
        start = file.read(256)
    is_binary = b"\0" in start and not zipfile.is_zipfile(path)  # Python runs a zip archive
    return is_binary or start.startswith((b"#!", b"MZ"))  # MZ: on Windows, where pip's launchers end in an archive


def run(command: Sequence[str], mode: str, folder: Path) -> int:
    """The program's exit status, as a shell gives it. It shares this process's input and output."""
    paths = [str(STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {"OCTAVO_DROPIN_MODE": mode, "OCTAVO_DROPIN_FOLDER": str(folder.absolute())}
    try:
        process = subprocess.Popen(command, env=os.environ | settings | {"PYTHONPATH": os.pathsep.join(paths)})
    except OSError as error:
        raise UserError(f"the program cannot start: {error.strerror}", place=command[0], cure=PROGRAM_HELP) from None

    def pass_on_interrupt(*_: object) -> None:
        if not _terminal_interrupts_both():
            process.send_signal(signal.SIGINT)

    # What follows an interrupt is for the program to decide. So a server can be recorded until Ctrl-C.
    interrupt = signal.signal(signal.SIGINT, pass_on_interrupt)
    terminate = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    try:
        status = process.wait()
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)
    return status if status >= 0 else 128 - status


def _terminal_interrupts_both() -> bool:
    """Ctrl-C reaches the whole foreground job, and a second interrupt would cut the program's cleaning up short."""
    if sys.platform == "win32":
        return True
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
