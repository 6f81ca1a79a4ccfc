"""`octavo exec`: a program, with bundles in the place of its ONNX Runtime sessions."""

import argparse
from collections.abc import Sequence

from ir import UserError
from passes.dropin import program


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="octavo exec",
        usage="%(prog)s DIR PROGRAM ...",
        description="Run a program on the bundles that `octavo record` made for it.",
        epilog=program.PROGRAM_HELP,
    )
    options, command = program.parse(parser, argv)
    if not options.folder.is_dir():
        cure = "Give the folder that `octavo record` wrote."
        raise UserError("there is no such folder", place=str(options.folder), cure=cure)
    return program.run(command, "exec", options.folder)
