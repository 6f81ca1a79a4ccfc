"""Results as Markdown. They are keyed by part, then model, then engine."""

from collections.abc import Callable, Iterable, Mapping
from statistics import geometric_mean
from typing import Any

from tabulate import tabulate

from benchmarks.engines import ENGINES

ByModel = Mapping[str, Mapping[str, Any]]
COMPILE_COLUMNS = {"nncf": "NNCF", "cold": "cold cache", "host": "cold, for the host", "unchanged": "unchanged"}


def fastest_peer(times: Mapping[str, float], *, float_only: bool = False) -> str | None:
    peers = [name for name in times if ENGINES[name].is_peer and not (float_only and ENGINES[name].int8)]
    return min(peers, key=times.__getitem__, default=None)


def speed_ups(results: ByModel, engine: str) -> dict[str, float]:
    """By model, over its fastest peer. The float build is set against float peers only."""
    return {
        model: times[peer] / times[engine]
        for model, times in results.items()
        if engine in times and (peer := fastest_peer(times, float_only=not ENGINES[engine].int8))
    }


def speed_table(results: ByModel) -> str:
    rows = _rows(results, ENGINES, lambda time: f"{time:.3g}" if time < 100 else f"{time:.0f}")
    means = {"model": "geometric mean"}
    for engine, column in (("octavo", "speed-up"), ("octavo-float", "float speed-up")):
        if ratios := speed_ups(results, engine):
            means[column] = f"**{geometric_mean(ratios.values()):.2f}**"
            for row in rows:
                row[column] = f"**{ratios[row['model']]:.2f}**" if row["model"] in ratios else ""
    return _markdown([*rows, means] if len(means) > 1 else rows, [*ENGINES, "speed-up", "float speed-up"])


def accuracy_table(results: ByModel) -> str:
    rows = _rows(results, ENGINES, "{0[db]:.1f}".format)
    for row, engines in zip(rows, results.values()):
        peers = [figures["db"] for name, figures in engines.items() if ENGINES[name].is_peer and ENGINES[name].int8]
        if (ours := engines.get("octavo")) and peers:
            row["over the best int8 peer"] = f"**{ours['db'] - max(peers):+.1f}**"
    tables = [_markdown(rows, [*ENGINES, "over the best int8 peer"])]
    if labelled := {model: found for model, found in results.items() if "top1" in found.get("octavo", ())}:
        rows = _rows(labelled, ENGINES, "{0[top1]:.1f}".format)
        for row, engines in zip(rows, labelled.values()):
            ours = engines["octavo"]
            row |= {"samples": str(ours["samples"]), "float": f"{ours['float_top1']:.1f}"}
            row["octavo agrees with float"] = f"{ours['agreement']:.1f}"
        tables.append(_markdown(rows, ["samples", "float", *ENGINES, "octavo agrees with float"]))
    return "\n\n".join(tables)


def compile_table(results: ByModel) -> str:
    titled = {model: {COMPILE_COLUMNS[key]: cost for key, cost in costs.items()} for model, costs in results.items()}
    cells = (lambda cost: f"{cost.get('quantize_seconds', cost['seconds']):.1f} s", "{0[megabytes]:.0f} MB".format)
    columns = COMPILE_COLUMNS.values()
    return "\n\n".join(_markdown(_rows(titled, columns, cell), columns) for cell in cells)


def startup_table(results: ByModel) -> str:
    return _markdown(_rows(results, ENGINES, "{0[milliseconds]:.0f} ms, {0[megabytes]:.0f} MB".format), ENGINES)


def section(part: str, results: ByModel) -> str:
    match part.split("/"):
        case ["speed", threads]:
            title, table = f"Milliseconds a call, threads: {threads}", speed_table
        case ["accuracy"]:
            title, table = "Accuracy: dB, and then top-1 in percent", accuracy_table
        case ["compile"]:
            title, table = "NNCF's quantization and Octavo's whole compile", compile_table
        case _:
            title, table = "From start to the first result, beyond `import numpy`", startup_table
    return f"### {title}\n\n{table(results)}\n"


def _rows(results: ByModel, columns: Iterable[str], cell: Callable[[Any], str]) -> list[dict[str, str]]:
    return [
        {"model": model} | {column: cell(found[column]) for column in columns if column in found}
        for model, found in results.items()
    ]


def _markdown(rows: list[dict[str, str]], columns: Iterable[str]) -> str:
    used = ["model", *(column for column in columns if any(row.get(column) for row in rows))]
    cells = [[row.get(column, "") for column in used] for row in rows]
    return tabulate(cells, used, "pipe", disable_numparse=True, colalign=["left"] + ["right"] * (len(used) - 1))
