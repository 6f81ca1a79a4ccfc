"""`octavo package`: a wheel from a bundle."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ir import UserError
from passes.bundle.wheel import write_wheel
from passes.codegen.targets import TARGETS
from runtime.manifest import read_facts


def main(argv: Sequence[str]) -> int:
    description = "Make a wheel from a bundle. It needs only numpy and cffi: `import NAME`, then `NAME.load()`."
    parser = argparse.ArgumentParser(prog="octavo package", description=description)
    parser.add_argument("bundle", type=Path, help="the folder that the compiler wrote")
    parser.add_argument("--name", required=True, help="of the package")
    parser.add_argument("--version", default="0.1.0", help="of the package; by default, 0.1.0")
    parser.add_argument("-o", "--output", type=Path, default=Path("dist"), help="a folder; by default, dist")
    options = parser.parse_args(argv)
    try:
        wheel = write_wheel(options.bundle, options.name, options.version, options.output)
    except OSError as error:
        cause, place = f"a file cannot be written or read: {error.strerror}", str(error.filename or options.output)
        raise UserError(cause, place=place, cure="Give a whole bundle, and a folder that you may write to.") from None
    targets = read_facts(str(options.bundle))["targets"]
    runs_on_any_cpu = any(TARGETS[name].needs == "0" for name in targets if name in TARGETS)  # C for "no features"
    if not runs_on_any_cpu:
        needs = " or ".join(targets)
        print(f"warning: pip installs this on any CPU, but it needs {needs}. Use `target: portable`.", file=sys.stderr)
    print(f"wrote {wheel}")
    return 0
