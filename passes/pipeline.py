"""The command: `octavo config.yaml`, or `python -m passes.pipeline config.yaml`.

The compiler is imported only once the arguments are read, so that --help and --version answer at once.
"""

import argparse
import gc
import importlib
import io
import logging
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import passes
from passes.shadows import ShadowError, refuse_shadows

COMMANDS = ("init", "record", "exec", "package")  # each is a module of passes.commands
BUNDLE_COMMANDS = ("run", "bench", "profile", "seal")
OTHER_COMMANDS = """\
other commands, each with its own --help:
  octavo init MODEL.onnx       write a commented config for a model
  octavo record DIR APP.py     take samples from a program that uses ONNX Runtime, and compile its models
  octavo exec DIR APP.py       run that program on them
  octavo run BUNDLE INPUT...   run a bundle on arrays in files
  octavo bench BUNDLE          time a bundle
  octavo profile BUNDLE        time each of its layers
  octavo package BUNDLE        make a Python wheel of it
  octavo seal BUNDLE           accept a library that has been stripped or signed
"""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = arguments[0] if arguments else None
    options = None if command in (*COMMANDS, *BUNDLE_COMMANDS) else _parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may hold letters that the locale lacks
    try:
        refuse_shadows()
    except ShadowError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    if command in BUNDLE_COMMANDS:
        from runtime import commands

        return commands.main(arguments)
    gc.set_threshold(50_000)  # graphs are many small objects with few cycles; the default spends a tenth on collecting
    from ir import UserError
    from runtime import exits

    if options:
        return exits.status_of(lambda: _compile(options), UserError)
    subcommand = importlib.import_module(f"passes.commands.{command}")
    return exits.status_of(lambda: subcommand.main(arguments[1:]), UserError)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="octavo",
        description="Compile an ONNX model to int8 C.",
        epilog=OTHER_COMMANDS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("config", nargs="?", type=Path, help="a YAML or JSON file of settings")
    parser.add_argument("--list-passes", action="store_true", help="show the passes in order, with the config's own")
    parser.add_argument("--dump-ir", metavar="DIR", help="write the graph after each pass, as text and as ONNX")
    parser.add_argument("--stop-after", metavar="PASS", help="run no later pass; before codegen, write no bundle")
    parser.add_argument("--check", action="store_true", help="build again with no cache, and compare with the output")
    parser.add_argument("--schema", action="store_true", help="print the config's JSON Schema, for editors")
    volume = parser.add_mutually_exclusive_group()
    volume.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
    volume.add_argument("-v", "--verbose", action="store_true", help="print details, and the time of each pass")
    parser.add_argument("--version", action="version", version=f"octavo {passes.__version__}")
    options = parser.parse_args(arguments)
    if not (options.config or options.list_passes or options.schema):
        parser.error("give a config file; `octavo init model.onnx` writes one")
    if options.check and (options.dump_ir or options.stop_after):
        parser.error("--check compares whole bundles, so it takes neither --dump-ir nor --stop-after")
    return options


def _compile(options: argparse.Namespace) -> int:
    start = time.perf_counter()
    if options.schema:
        from passes.config.reference import schema

        print(schema(), end="")
        return 0
    config = passes.load_config(options.config) if options.config else passes.Config(output=Path())
    if options.config:  # so that `module:Name` means the same from any working folder
        sys.path.append(str(options.config.absolute().parent))
    from passes.driver import build
    from passes.support import memory
    from runtime import exits

    memory.tune_allocator()
    gc.freeze()
    if options.list_passes:
        for entry in build.passes_of(config):
            print(f"{entry.name:22} {'(optional) ' * entry.optional}{entry.summary}")
        return 0
    log = _start_log(logging.WARNING if options.quiet else logging.DEBUG if options.verbose else logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the staged files are removed
    if options.check:
        if differences := build.check(config):
            print(f"{config.output} differs from a fresh build:", *differences, sep="\n  ", file=sys.stderr)
            return exits.DIFFERS
        log.info("%s is identical to a fresh build", config.output)
        return 0
    build.compile_model(config, dump_ir=options.dump_ir, stop_after=options.stop_after)
    outcome = (
        f"stopped after {options.stop_after}"
        if options.stop_after
        else f"wrote {config.output} {_runs_on(config.output)}"
    )
    log.info("%s in %.1f s", outcome, time.perf_counter() - start)
    return 0


def _runs_on(bundle: Path) -> str:
    from runtime.manifest import read_facts

    facts = read_facts(str(bundle))
    return f"for {facts['library']['platform']} ({', '.join(facts['targets'])})"


class _Terminal(logging.Handler):
    """The summary goes to standard output and the rest to standard error, both around any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        label = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(label + record.getMessage(), sys.stdout if record.levelno == logging.INFO else sys.stderr)


def _start_log(level: int) -> logging.Logger:
    from passes.support.progress import LOG

    LOG.handlers, LOG.propagate = [_Terminal(level)], False
    LOG.setLevel(min(level, logging.INFO))  # the cache keeps the summary even if it is not shown
    return LOG


if __name__ == "__main__":
    sys.exit(main())
