"""A search for a plan that ruins nothing: it tries each plan, and keeps in float the layers to blame."""

import logging
import math

from ir import UserError
from passes.evaluation.testbed import Testbed
from passes.quantization.blame import Blame
from passes.quantization.damage import RUINED, Damage, find_damage
from passes.quantization.plan import Plan
from passes.quantization.planner import Planner
from passes.quantization.tables import is_embedding

ROUNDS = 5  # each costs a build, and the first is mostly enough
GENTLE_ROUNDS = 2  # in which only the layers nearest to a NaN are blamed for it


def guard(plan: Plan, planner: Planner, testbed: Testbed) -> tuple[Plan, list[Damage]]:
    """The last plan tried, and the damage that it still does."""
    graph, blame = plan.graph, Blame(plan.graph, planner.profile, testbed.pool, testbed.toolchain)
    for turn in range(ROUNDS + 1):
        damage = find_damage(graph, planner.apply(plan), planner.profile, testbed)
        if not damage or turn == ROUNDS:
            break
        worst = min(damage, key=lambda each: each.db)
        if worst.is_lost:
            culprits = blame.for_nans(plan, planner.apply(plan), worst, is_thorough=turn >= GENTLE_ROUNDS)
        elif plan.policy.is_automatic:
            culprits = blame.for_noise(plan, damage) or _tables(plan)
        else:
            break
        if not (culprits := [name for name in culprits if name not in plan.dictated]):
            break
        plan = planner.plan(graph, plan.policy.keeping_in_float(dict.fromkeys(culprits, f"in 8 bits, {worst}")))
    return plan, damage


def answer_for(plan: Plan, damage: list[Damage], log: logging.Logger) -> None:
    """Fail the build if a result is still ruined, unless the user's own settings may be why."""
    for each in sorted(damage, key=lambda each: each.db):
        if each.is_lost or (each.is_whole and each.db < RUINED and is_answerable(plan)):
            raise ruin(f"{each}, and keeping layers in float did not mend that", None if each.is_lost else each.db)
    if damage:
        cure = "The report ranks the layers by harm; quantization.skip keeps them in float."
        log.warning("Quantization ruins some or all of a result: %s. %s", min(damage, key=lambda each: each.db), cure)


def is_answerable(plan: Plan) -> bool:
    """Whether the compiler alone made the plan, with no floor of the user's to go by."""
    return plan.policy.is_automatic and not plan.dictated and plan.policy.config.validation.min_db is None


def ruin(what: str, db: float | None) -> UserError:
    cure = "Calibrate on samples like those that the model will meet, or set `precision: float32`."
    if db is not None:
        cure += f"\n`validation: {{min_db: {math.floor(db) - 1}}}` accepts the model as it is."
    return UserError(f"quantization ruins the model: {what}", place="quantization", cure=cure)


def _tables(plan: Plan) -> list[str]:
    """Embedding tables are rounded too, and are the last suspects."""
    tables = (node.output for node in plan.graph.nodes if is_embedding(plan.graph, node))
    return [name for name in tables if name not in plan.policy.kept_in_float]
