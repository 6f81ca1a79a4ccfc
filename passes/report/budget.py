"""The pass that finds the fastest settings within the user's accuracy budget."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass

from ir import Graph, UserError
from passes.calibration import FoldRanges
from passes.codegen.costs import Layer
from passes.context import Context
from passes.report.trials import Settings, Trial, Trials, changed, missed, slack

THRESHOLDS = [100 - step / 2 for step in range(11)]
RATE_FACTOR, RATE_STEPS, RATE_HALVINGS = 4, 4, 2


def has_budget(context: Context) -> bool:
    budget = context.config.validation
    return context.quantizes and (budget.min_db is not None or budget.max_drop is not None)


@dataclass(frozen=True)
class MeetBudget:
    """Search for settings that meet `validation.min_db` and `max_drop`, and hand them to the later passes."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        _require_measures(graph, context)
        trials = Trials(graph, context)
        _search(trials, graph, context)
        settings = _fastest(list(trials.done.values()), context).settings
        context.log.info("%s", _advice(settings))
        context.config = changed(context.config, settings)
        return FoldRanges()(graph, context) if "calibration" in settings else graph


def _require_measures(graph: Graph, context: Context) -> None:
    budget = context.config.validation
    if budget.max_drop is not None and context.labels is None and not budget.metric:
        cure = "Give `validation.data` with `labels`, or a `metric`; or use `min_db`, which needs neither."
        raise UserError("there is no accuracy whose drop could be measured", place="validation.max_drop", cure=cure)
    if budget.min_db is not None and not any(graph.types[name].dtype.kind == "f" for name in graph.returned):
        cure = "Use `max_drop`, with `labels` or a `metric`."
        raise UserError("the model has no float output to measure in dB", place="validation.min_db", cure=cure)


def _search(trials: Trials, graph: Graph, context: Context) -> None:
    """The cheapest remedies come first."""
    if (plain := trials({})).passes or (ranged := _sweep_thresholds(trials, plain, context)).passes:
        return
    if (slower := _raise_rate(trials, ranged, context)).passes:
        return
    # The planner leaves alone what the user has fixed. With that in float, the rest may be fast again.
    if (wider := _skip_layers(trials, slower, _by_harm_per_cycle(ranged, graph), context)).passes:
        faster = trials(ranged.with_quantization(skip=wider.settings["quantization"]["skip"]))
        if not faster.passes:
            _raise_rate(trials, faster, context)


def _sweep_thresholds(trials: Trials, best: Trial, context: Context) -> Trial:
    """Other ranges cost no time. OpenVINO's sweep, which ends early once the thresholds stop gaining."""
    if not any(choice.precision == "static" for choice in best.choices.values()):
        return best
    is_classic, last = context.config.calibration.method != "auto", -math.inf
    for threshold in THRESHOLDS:
        trial = trials({"calibration": {"method": "percentile", "percentile": threshold}})
        # `auto` also widens layers by itself, which is worth more than a gain that misses the budget.
        if trial.passes or (is_classic and trial.slack > best.slack):
            best = trial
        if trial.passes or (trial.slack < last if is_classic else trial.slack <= best.slack):
            break
        last = trial.slack
    return best


def _raise_rate(trials: Trials, start: Trial, context: Context) -> Trial:
    """The more time a dB is worth, the shorter the planner makes the runs, and then the more layers it widens."""
    usual = context.config.quantization.time_per_db

    def at(step: float) -> Trial:
        return trials(start.with_quantization(time_per_db=float(f"{usual * RATE_FACTOR**step:.3g}")))

    best = start
    for step in range(1, RATE_STEPS + 1):
        if (trial := at(step)).passes:
            return _bisect(at, step - 1, step, RATE_HALVINGS) or trial
        if not trial.is_quantized:
            break
        best = max(best, trial, key=lambda each: each.slack)
    return best


def _by_harm_per_cycle(trial: Trial, graph: Graph) -> list[str]:
    """The quantized layers, those first that do the most harm for the time that they save."""
    worth: dict[str, float] = {}
    for output, choice in trial.choices.items():
        if choice.precision != "float" and (node := graph.producer(output)):
            saved = max(1, Layer.of(graph, node).float_cycles() - choice.cycles)
            worth[choice.name] = max(worth.get(choice.name, 0), choice.harm / saved)
    return sorted(worth, key=lambda name: -worth[name])


def _skip_layers(trials: Trials, start: Trial, layers: list[str], context: Context) -> Trial:
    """Return the first few layers to float."""
    order = layers[:-1]  # a model with none left would not be int8

    def at(count: float) -> Trial:
        return trials(start.with_quantization(skip=(*context.config.quantization.skip, *order[: math.ceil(count)])))

    most = at(len(order))
    return (most.passes and _bisect(at, 0, len(order), math.ceil(math.log2(len(order) or 1)))) or most


def _bisect(at: Callable[[float], Trial], failing: float, passing: float, halvings: int) -> Trial | None:
    """The last trial that passed on the way from `passing` towards `failing`."""
    found = None
    for _ in range(halvings):
        if (trial := at(middle := (failing + passing) / 2)).passes:
            found, passing = trial, middle
        else:
            failing = middle
    return found


def _fastest(done: list[Trial], context: Context) -> Trial:
    """Failing a trial with a margin, one that only just meets the budget will do."""
    budget = context.config.validation
    usable = [trial for trial in done if trial.is_quantized or not trial.settings]
    if passed := [trial for trial in usable if trial.passes]:
        return min(passed, key=lambda trial: trial.cycles)
    closest = max(usable, key=lambda trial: slack(trial.verdict, budget))
    if slack(closest.verdict, budget) < 0:
        cure = "Loosen the budget, calibrate on samples more like those it is judged on, or set `precision: float32`."
        raise missed(closest.verdict, budget, "the accuracy budget cannot be met in int8: the closest was", cure)
    return closest


def _advice(settings: Settings) -> str:
    if not settings:
        return "The accuracy budget is met with no change of settings."
    lines = ["The accuracy budget is met. These settings, in its place, repeat the result without the search:"]
    for section, values in settings.items():
        lines += [f"  {section}:", *(f"    {key}: {json.dumps(value)}" for key, value in values.items())]
    return "\n".join(lines)
