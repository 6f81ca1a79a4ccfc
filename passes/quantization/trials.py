"""Trying settings against an accuracy budget."""

import json
import logging
import math
from dataclasses import dataclass, replace
from typing import Any

from ir import Graph, UserError
from passes.config.settings import Config, Validation
from passes.evaluation.sqnr import in_words
from passes.evaluation.testbed import Runner, Testbed, outcomes
from passes.evaluation.verdict import Judge, Verdict
from passes.quantization.guard import guard
from passes.quantization.plan import Plan
from passes.quantization.planner import Planner
from passes.quantization.policy import Policy, fold_ranges
from passes.support.store import Store

Settings = dict[str, dict[str, Any]]  # changes to the config, by section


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
        figures.append(f"{in_words(db)} on {name!r}, for a min_db of {budget.min_db:g}")
    if budget.max_drop is not None and (score := verdict.score):
        figures.append(f"a {score.measure} drop of {score.drop:.3g}, for a max_drop of {budget.max_drop:g}")
    return UserError(f"{cause} {' and '.join(figures)}", place="validation", cure=cure)


def changed(config: Config, settings: Settings) -> Config:
    sections = {name: getattr(config, name).model_copy(update=values) for name, values in settings.items()}
    return config.model_copy(update=sections)


@dataclass(frozen=True)
class Trial:
    settings: Settings
    policy: Policy  # as those make it, before the guard
    plan: Plan
    verdict: Verdict
    slack: float  # less a standard error of the dB, so that the budget should hold on other samples too

    @property
    def passes(self) -> bool:
        return self.slack >= 0

    def with_quantization(self, **values: Any) -> Settings:
        return self.settings | {"quantization": self.settings.get("quantization", {}) | values}


class Trials:
    """Plans, quantizes and runs the model under each setting that it is given, and remembers the outcomes."""

    def __init__(self, graph: Graph, policy: Policy, planner: Planner, testbed: Testbed, log: logging.Logger) -> None:
        self.done: dict[str, Trial] = {}
        self.config = policy.config
        self._graph, self._policy, self._planner, self._testbed, self._log = graph, policy, planner, testbed, log
        self._indices, self._expected = range(len(testbed.judged)), Store()
        for (outcome,) in outcomes([Runner(graph, testbed)], self._indices):
            self._expected.append(outcome.outputs, "the float outputs")

    def __call__(self, settings: Settings) -> Trial:
        if (key := json.dumps(settings, sort_keys=True)) not in self.done:
            self.done[key] = self._try(settings)
        return self.done[key]

    def _try(self, settings: Settings) -> Trial:
        graph, policy = self._graph, replace(self._policy, config=changed(self.config, settings))
        if "calibration" in settings:
            graph, policy = fold_ranges(graph, self._planner.profile, policy)
        plan = self._planner.plan(graph, policy)
        if "guard" not in self.config.disable:
            plan, _ = guard(plan, self._planner, self._testbed)
        judge, runner = Judge(graph, self._testbed), Runner(self._planner.apply(plan), self._testbed)
        for index, (outcome,) in enumerate(outcomes([runner], self._indices)):
            judge.add(self._expected.read(index), outcome.outputs)
        verdict = judge.verdict()
        doubt = max((each.standard_error or 0 for each in verdict.outputs), default=0)
        trial = Trial(settings, policy, plan, verdict, slack(verdict, self.config.validation, doubt))
        self._log.debug("budget: %+.2f to spare in %.3g cycles with %s", trial.slack, plan.cycles, settings)
        return trial
