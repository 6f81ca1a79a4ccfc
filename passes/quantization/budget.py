"""A search for the fastest plan within the user's accuracy budget."""

import json
import logging
import math
from collections.abc import Callable

from ir import Graph, UserError
from passes.codegen.convolution import Layer
from passes.config.settings import Validation
from passes.evaluation.testbed import Testbed
from passes.quantization import timing
from passes.quantization.activations import Static
from passes.quantization.plan import Plan
from passes.quantization.planner import Planner
from passes.quantization.policy import Policy
from passes.quantization.trials import Settings, Trial, Trials, missed, slack

THRESHOLDS = [100 - step / 2 for step in range(11)]  # OpenVINO's
# `time_per_db` is multiplied by 4 up to 4 times, by when most layers are wide; two halvings then find it within 41%.
RATE_FACTOR, RATE_STEPS, RATE_HALVINGS = 4, 4, 2


def has_budget(validation: Validation) -> bool:
    return validation.min_db is not None or validation.max_drop is not None


def meet_budget(graph: Graph, policy: Policy, planner: Planner, testbed: Testbed, log: logging.Logger) -> Trial:
    """The fastest trial that meets `validation.min_db` and `max_drop`."""
    _require_measures(graph, testbed)
    trials = Trials(graph, policy, planner, testbed, log)
    _search(trials)
    best = _fastest(list(trials.done.values()), testbed.validation)
    log.info("%s", _advice(best.settings))
    return best


def _require_measures(graph: Graph, testbed: Testbed) -> None:
    budget = testbed.validation
    if budget.max_drop is not None and testbed.labels is None and not budget.metric:
        cure = "Give `validation.data` with `labels`, or a `metric`; or use `min_db`, which needs neither."
        raise UserError("there is no accuracy whose drop could be measured", place="validation.max_drop", cure=cure)
    if budget.min_db is not None and not any(graph.types[name].dtype.kind == "f" for name in graph.returned):
        cure = "Use `max_drop`, with `labels` or a `metric`."
        raise UserError("the model has no float output to measure in dB", place="validation.min_db", cure=cure)


def _search(trials: Trials) -> None:
    """The cheapest remedies come first."""
    if (plain := trials({})).passes:
        return
    if (ranged := _sweep_thresholds(trials, plain)).passes:
        return
    if (slower := _raise_rate(trials, ranged)).passes:
        return
    # The planner leaves alone what the user has fixed. With that in float, the rest may be fast again.
    if (wider := _skip_layers(trials, slower, _by_harm_per_cycle(ranged.plan))).passes:
        faster = trials(ranged.with_quantization(skip=wider.settings["quantization"]["skip"]))
        if not faster.passes:
            _raise_rate(trials, faster)


def _sweep_thresholds(trials: Trials, best: Trial) -> Trial:
    """Other ranges cost no time. OpenVINO's sweep, which ends early once the thresholds stop gaining."""
    if not any(isinstance(each, Static) for each in best.plan.formats.values()):
        return best
    is_classic, last = trials.config.calibration.method != "auto", -math.inf
    for threshold in THRESHOLDS:
        trial = trials({"calibration": {"method": "percentile", "percentile": threshold}})
        # `auto` also widens layers by itself, which is worth more than a gain that misses the budget.
        if trial.passes or (is_classic and trial.slack > best.slack):
            best = trial
        if trial.passes or (trial.slack < last if is_classic else trial.slack <= best.slack):
            break
        last = trial.slack
    return best


def _raise_rate(trials: Trials, start: Trial) -> Trial:
    """The more time a dB is worth, the shorter the planner makes the runs, and then the more layers it widens."""
    usual = trials.config.quantization.time_per_db

    def at(step: float) -> Trial:
        return trials(start.with_quantization(time_per_db=float(f"{usual * RATE_FACTOR**step:.3g}")))

    best = start
    for step in range(1, RATE_STEPS + 1):
        if (trial := at(step)).passes:
            return _bisect(at, step - 1, step, RATE_HALVINGS) or trial
        if not trial.plan.is_quantized:
            break
        best = max(best, trial, key=lambda each: each.slack)
    return best


def _by_harm_per_cycle(plan: Plan) -> list[str]:
    """The quantized layers, those first that do the most harm for the time that they save."""
    worth: dict[str, float] = {}
    for output, choice in plan.choices.items():
        if choice.weights and (node := plan.graph.producer(output)):
            saved = max(1, timing.float_cycles(Layer.of(plan.graph, node)) - choice.cycles)
            worth[choice.name] = max(worth.get(choice.name, 0), choice.harm / saved)
    return sorted(worth, key=lambda name: -worth[name])


def _skip_layers(trials: Trials, start: Trial, layers: list[str]) -> Trial:
    """Return the first few layers to float."""
    order = layers[:-1]  # a model with none left would not be int8

    def at(count: float) -> Trial:
        return trials(start.with_quantization(skip=(*trials.config.quantization.skip, *order[: math.ceil(count)])))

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


def _fastest(done: list[Trial], budget: Validation) -> Trial:
    """Failing a trial with a margin, one that only just meets the budget will do."""
    usable = [trial for trial in done if trial.plan.is_quantized or not trial.settings]
    if passed := [trial for trial in usable if trial.passes]:
        return min(passed, key=lambda trial: trial.plan.cycles)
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
