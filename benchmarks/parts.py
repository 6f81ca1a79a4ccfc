"""The four measurements of one model. Each gives plain numbers, by engine."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.engines import ENGINES, Engine, Runner
from benchmarks.samples import Feed
from benchmarks.stopwatch import measure
from benchmarks.workbench import Workbench
from passes.evaluation.sqnr import Sqnr

Figures = dict[str, dict[str, float]]
SPIN_SECONDS = 0.1  # an engine's threads keep spinning for a while after its last call


def speed(bench: Workbench, engines: Sequence[Engine], threads: int, rounds: int, seconds: float) -> dict[str, float]:
    feeds = list(bench.feeds("validation", bench.model.timed))
    runners = {engine.name: engine.load(bench.prepare(engine), threads) for engine in engines}
    return race(runners, feeds, threads, rounds, seconds)


def race(runners: dict[str, Runner], feeds: list[Feed], threads: int, rounds: int, seconds: float) -> dict[str, float]:
    """Milliseconds a call. The engines take turns, so that a busy moment of the machine does not single one out."""
    for run in runners.values():
        _call_seconds(run, feeds)  # the first calls allocate and pack
    turns: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(SPIN_SECONDS if threads > 1 else 0)
            end, calls = time.perf_counter() + seconds, [_call_seconds(run, feeds)]
            while time.perf_counter() < end:
                calls.append(_call_seconds(run, feeds))
            turns[name].append(statistics.median(calls))
    return {name: 1e3 * statistics.median(times) for name, times in turns.items()}


def _call_seconds(run: Runner, feeds: list[Feed]) -> float:
    start = time.perf_counter()
    for feed in feeds:
        run(feed)
    return (time.perf_counter() - start) / len(feeds)


def accuracy(bench: Workbench, engines: Sequence[Engine], count: int, threads: int) -> Figures:
    """The first output of each engine that rounds to 8 or 16 bits, against that of ONNX Runtime in float."""
    expected = bench.outputs(ENGINES["ort-float"], count, threads)
    labels = bench.model.labels(bench.places.data)[: len(expected)] if bench.model.labels else None
    rounding = [engine for engine in engines if engine.int8 or engine.name == "ov-default"]
    return {engine.name: score(expected, bench.outputs(engine, count, threads), labels) for engine in rounding}


def score(expected: list[np.ndarray], found: list[np.ndarray], labels: np.ndarray | None) -> dict[str, float]:
    """By the report's own definition of dB."""
    sqnr = Sqnr(is_logits=expected[0].ndim in (2, 3))
    for pair in zip(expected, found):
        sqnr.add(*pair)
    figures = {"samples": len(expected), "db": sqnr.db}
    if labels is not None:
        wanted, given = (np.concatenate(outputs).argmax(axis=1) for outputs in (expected, found))
        pairs = {"agreement": (given, wanted), "top1": (given, labels), "float_top1": (wanted, labels)}
        figures |= {name: 100 * float(np.mean(a == b)) for name, (a, b) in pairs.items()}
    return figures


def compile_cost(bench: Workbench, engines: Sequence[Engine], rounds: int) -> Figures:
    """Seconds and peak megabytes of whole processes, and the seconds of NNCF's quantization alone. They take turns."""
    trials = [_compile_once(bench, engines) for _ in range(rounds)]
    return {state: _medians([trial[state] for trial in trials]) for state in trials[0]}


def _medians(trials: Sequence[dict[str, float]]) -> dict[str, float]:
    return {key: statistics.median(trial[key] for trial in trials) for key in trials[0]}


def _compile_once(bench: Workbench, engines: Sequence[Engine]) -> Figures:
    figures = {}
    if ENGINES["ov-int8"] in engines:
        figures["nncf"] = bench.quantization_cost(ENGINES["ov-int8"], again=True)
    if ENGINES["octavo"] in engines:
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            builds = {"host": (replace(bench, target="host"), one), "cold": (bench, other), "unchanged": (bench, other)}
            for state, (each, cache) in builds.items():
                cost = each.compile(ENGINES["octavo"], cache=Path(cache))
                figures[state] = {"seconds": cost.seconds, "megabytes": cost.megabytes}
    return figures


def startup(bench: Workbench, engines: Sequence[Engine], rounds: int) -> Figures:
    """From a fresh process to its first result, on one thread, with the files already in the page cache."""
    sample = min(bench.calibration_folder().iterdir())
    figures = {}
    for engine in engines:
        command = [sys.executable, "-m", "benchmarks.startup", engine.name, bench.prepare(engine), sample]
        figures[engine.name] = _medians([json.loads(measure(command).last_line) for _ in range(rounds)])
    return figures
