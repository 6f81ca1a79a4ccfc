"""Trying settings against an accuracy budget."""

import json
import logging
import math
from copy import copy
from dataclasses import dataclass
from typing import Any

from ir import Graph, UserError
from passes.calibration import FoldRanges
from passes.config.settings import Config, Validation
from passes.context import Context
from passes.quantization import Choice, Guard, quantize
from passes.report import wording
from passes.report.facts import Verdict
from passes.report.runs import Runner, judged_samples, looks
from passes.report.verdict import Judge
from passes.samples.store import Store

Settings = dict[str, dict[str, Any]]  # changes to the config, by section

_UNHEARD = logging.Logger("trials", logging.CRITICAL)  # what is wrong with a rejected trial concerns nobody


def slack(verdict: Verdict, budget: Validation, doubt: float = 0) -> float:
    """How far the tighter of the two limits is met, in its own unit; negative if it is missed."""
    slacks = [math.inf]
    if budget.min_db is not None:
        slacks += [output.db - doubt - budget.min_db for output in verdict.outputs if output.db is not None]
    if budget.max_drop is not None and verdict.score:
        slacks.append(round(budget.max_drop - verdict.score.drop, 9))
    return min(slacks)


def missed(verdict: Verdict, budget: Validation, cause: str, cure: str) -> UserError:
    figures = []
    if budget.min_db is not None:
        db, name = min((output.db, output.name) for output in verdict.outputs if output.db is not None)
        figures.append(f"{wording.db(db)} on {name!r}, for a min_db of {budget.min_db:g}")
    if budget.max_drop is not None and (score := verdict.score):
        figures.append(f"a {score.measure} drop of {score.drop:.3g}, for a max_drop of {budget.max_drop:g}")
    return UserError(f"{cause} {' and '.join(figures)}", place="validation", cure=cure)


def changed(config: Config, settings: Settings) -> Config:
    sections = {name: getattr(config, name).model_copy(update=values) for name, values in settings.items()}
    return config.model_copy(update=sections)


@dataclass(frozen=True)
class Trial:
    settings: Settings
    choices: dict[str, Choice]  # by the layer's output
    verdict: Verdict
    slack: float  # less a standard error of the dB, so that the budget should hold on other samples too

    @property
    def passes(self) -> bool:
        return self.slack >= 0

    @property
    def cycles(self) -> float:
        return sum(choice.cycles for choice in self.choices.values())

    @property
    def is_quantized(self) -> bool:
        return any(choice.precision != "float" for choice in self.choices.values())

    def with_quantization(self, **values: Any) -> Settings:
        return self.settings | {"quantization": self.settings.get("quantization", {}) | values}


class Trials:
    """Quantizes and runs the model under each setting that it is given, and remembers the outcomes."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self.done: dict[str, Trial] = {}
        self._graph, self._context = graph, context
        self._indices, self._expected = range(len(judged_samples(context))), Store()
        for (look,) in looks([Runner(graph, context)], self._indices, context):
            self._expected.append(look.outputs, "the float outputs")

    def __call__(self, settings: Settings) -> Trial:
        if (key := json.dumps(settings, sort_keys=True)) not in self.done:
            self.done[key] = self._run(settings)
        return self.done[key]

    def _run(self, settings: Settings) -> Trial:
        context = copy(self._context)  # the copy shares `rounded`, so only the layers that change are rounded again
        context.config, context.log = changed(context.config, settings), _UNHEARD
        context.statistics, context.widened, context.decisions = copy(context.statistics), dict(context.widened), []
        graph = FoldRanges()(self._graph, context) if "calibration" in settings else self._graph
        if "guard" not in context.config.disable:
            Guard()(graph, context)
        judge = Judge(graph, context)
        for index, (look,) in enumerate(looks([Runner(quantize(graph, context), context)], self._indices, context)):
            judge.add(self._expected.read(index), look.outputs)
        verdict, doubt = judge.verdict(), max((each.standard_error for each in judge.likeness.values()), default=0)
        trial = Trial(settings, context.plan, verdict, slack(verdict, context.config.validation, doubt))
        self._context.log.debug("budget: %+.2f to spare in %.3g cycles with %s", trial.slack, trial.cycles, settings)
        return trial
