"""`octavo record`: samples from a running program, and a config and a bundle for each of its models."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ir import UserError
from ir.onnx import read_model
from passes.dropin import program
from passes.dropin.bounds import Spans, generous_shapes, seen_spans
from passes.support.text import quoted
from runtime.dropin.models import BUNDLE, CONFIG, MODEL, SAMPLES, SIZES

WRITTEN_CONFIG = f"{SIZES}/config.written"  # as it was last written, which shows whether it has been edited
_HEADING = f"""\
# Written by `octavo record`. After an edit, build it again with `octavo {CONFIG}`.
model: {MODEL}
output: {BUNDLE}  # `octavo exec` looks for it here
calibration: {{data: {SAMPLES}}}
"""
# A build in a process of its own, with this very Octavo, whatever the working folder holds.
_BUILD = "import sys; sys.path.insert(0, sys.argv[1]); from passes.pipeline import main; sys.exit(main(sys.argv[2:]))"


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="octavo record",
        usage="%(prog)s [--no-build] DIR PROGRAM ...",
        description="Run a program, keep samples of what it gives ONNX Runtime, and compile each of its models.",
        epilog=program.PROGRAM_HELP,
    )
    parser.add_argument("--no-build", action="store_true", help="write the configs, and leave building them to you")
    options, command = program.parse(parser, argv)
    try:
        options.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause, cure = f"the folder cannot be made: {error.strerror}", "Name the folder first, and then the program."
        raise UserError(cause, place=str(options.folder), cure=cure) from None

    status = program.run(command, "record", options.folder)
    folders = sorted(path.parents[1] for path in options.folder.glob(f"*/{MODEL}"))
    if not folders:
        _say("nothing was recorded: the program made no onnxruntime.InferenceSession that Octavo could stand in for")
    outcomes = {folder: _finish(folder, build=not options.no_build) for folder in folders}
    for folder, outcome in outcomes.items():
        _say(f"{folder}: {outcome}")
    return status


def _finish(folder: Path, build: bool) -> str:
    """Write the model's config and build it. Returns what became of it."""
    if not (count := len(list((folder / SAMPLES).glob("*.npz")))):
        return "the program never called its `run`, so it stays on ONNX Runtime"
    try:
        _write_config(folder)
    except (UserError, OSError) as error:
        print(error, file=sys.stderr)
        return "refused, so it stays on ONNX Runtime"
    if not build:
        return f"samples: {count}. Build it with: octavo {folder / CONFIG}"
    _say(f"building {folder / CONFIG}")
    arguments = [str(Path(__file__).parents[2]), str(folder / CONFIG)]
    # Standard output is the program's alone.
    built = subprocess.run([sys.executable, "-P", "-c", _BUILD, *arguments], stdin=subprocess.DEVNULL, stdout=2)
    if built.returncode == 0:
        return f"built. Samples: {count}"
    if (folder / BUNDLE).is_dir():
        return "refused, so it keeps its older bundle"
    return "refused, so it stays on ONNX Runtime"


def _write_config(folder: Path) -> None:
    config, written = folder / CONFIG, folder / WRITTEN_CONFIG
    if config.exists() and (not written.exists() or config.read_bytes() != written.read_bytes()):
        return _say(f"{config} has been edited, so it is kept as it is")
    seen = seen_spans(folder / SIZES)
    text = _HEADING + _shapes_text(generous_shapes(read_model(folder / MODEL), seen), seen)
    written.parent.mkdir(exist_ok=True)
    for file in (config, written):
        file.write_text(text, encoding="utf-8")


def _shapes_text(shapes: Spans, seen: Spans) -> str:
    def spelt(spans: Sequence[tuple[int, int]]) -> str:
        return ", ".join(str(low) if low == high else f"{low}..{high}" for low, high in spans)

    lines = [f"  {quoted(name)}: [{spelt(spans)}]  # seen: [{spelt(seen[name])}]\n" for name, spans in shapes.items()]
    return "".join(["shapes:  # a call beyond these goes to ONNX Runtime\n", *lines]) if lines else ""


def _say(message: str) -> None:
    print(f"octavo: {message}", file=sys.stderr, flush=True)
