"""Measures Octavo beside its peers, and prints Markdown tables. See docs/benchmarks.md."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from benchmarks import parts, tables
from benchmarks.chart import speed_chart
from benchmarks.engines import ENGINES, Engine
from benchmarks.models import SELECTIONS, Places
from benchmarks.stopwatch import CommandFailed
from benchmarks.workbench import Workbench

PARTS = ("speed", "accuracy", "compile", "startup")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder of photos and sentences")
    add("work", type=Path, help="where models, bundles and results are kept")
    add("--models", nargs="+", default=["zoo"], choices=SELECTIONS, metavar="NAME", help=", ".join(SELECTIONS))
    add("--parts", nargs="*", default=PARTS[:2], choices=PARTS, help="with none, only prepare the models")
    add("--engines", nargs="+", default=["*"], metavar="PATTERN", help=", ".join(ENGINES))
    add("--threads", nargs="+", type=int, default=[1, 2])
    add("--samples", type=int, help="how many validation samples to score")
    add("--rounds", type=int, default=5, help="how many turns each engine is timed for")
    add("--seconds", type=float, default=0.2, help="the length of a turn")
    add("--min-db", type=float, help="compile with this accuracy budget")
    add("--target", help="compile for this target, as for avx2 on a CPU that has more")
    add("--reuse", action="store_true", help="keep Octavo's bundles from an earlier run")
    add("--requantize", action="store_true", help="have the peers quantize again")
    add("--show", action="store_true", help="measure nothing, and print the stored results")
    add("--torch-python", default=sys.executable, help="the interpreter that exports missing models")
    return parser.parse_args(arguments)


def prepared_engines(bench: Workbench, options: argparse.Namespace) -> Iterator[Engine]:
    """The chosen engines that can take this model. One that cannot is named, and missing from the tables."""
    for engine in ENGINES.values():
        chosen = any(fnmatch(engine.name, pattern) for pattern in options.engines)
        if chosen and (bench.model.transformer or not engine.transformers_only):
            try:
                bench.prepare(engine, again=options.requantize if engine.is_peer else not options.reuse)
                yield engine
            except CommandFailed as error:
                print(f"{engine.name} fails on {bench.model.name}:\n{error}", file=sys.stderr)


def measure(bench: Workbench, options: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    engines = list(prepared_engines(bench, options))
    if "speed" in options.parts:
        for threads in options.threads:
            yield f"speed/{threads}", parts.speed(bench, engines, threads, options.rounds, options.seconds)
    if "accuracy" in options.parts:
        count = options.samples or bench.model.validation
        yield "accuracy", parts.accuracy(bench, engines, count, max(options.threads))
    if "compile" in options.parts:
        yield "compile", parts.compile_cost(bench, engines, options.rounds)
    if "startup" in options.parts:
        yield "startup", parts.startup(bench, engines, options.rounds)


def processor() -> str:
    """A virtual machine may hide the model, but not the family."""
    found = re.search(r"cpu family\s*: (\d+).*?model name\s*: ([^\n]*)", Path("/proc/cpuinfo").read_text(), re.DOTALL)
    return f"{found[2]} (family {found[1]})" if found else os.uname().machine


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    places = Places(options.data.absolute(), options.work.absolute(), options.torch_python)
    models = {model.name: model for selection in options.models for model in SELECTIONS[selection]}
    places.work.mkdir(parents=True, exist_ok=True)
    file = places.work / "results.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    for model in [] if options.show else models.values():
        print(f"{model.name}...", file=sys.stderr)
        for part, figures in measure(Workbench(model, places, options.min_db, options.target), options):
            results.setdefault(part, {})[model.name] = figures
            file.write_text(json.dumps(results, indent=1))

    sections = [f"CPU: {processor()}\n"]
    wanted = [*(f"speed/{threads}" for threads in options.threads), *PARTS[1:]]
    for part in (part for part in wanted if part.split("/")[0] in options.parts):
        if shown := {name: results[part][name] for name in models if name in results.get(part, {})}:
            sections.append(tables.section(part, shown))
            if part.startswith("speed") and tables.speed_ups(shown, "octavo"):
                caption = f"{processor()}, threads: {part.removeprefix('speed/')}."
                (places.work / f"{part.replace('/', '-')}.svg").write_text(speed_chart(shown, caption), "utf-8")
    (places.work / "results.md").write_text("\n".join(sections))
    print(*sections, sep="\n")


if __name__ == "__main__":
    main()
