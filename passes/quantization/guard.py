"""A search for a plan that ruins nothing: it tries each plan, and widens the layers to blame."""

import logging
import math

from ir import UserError
from passes.evaluation.testbed import Testbed
from passes.quantization.blame import Blame
from passes.quantization.damage import ON_VALIDATION, RUINED, Damage, find_damage
from passes.quantization.plan import Plan
from passes.quantization.planner import Planner, is_8_bits
from passes.quantization.policy import Policy
from passes.quantization.tables import is_embedding

ROUNDS = 4  # each costs a build: two to reach float, and two more for layers that the first ones hid
GENTLE_ROUNDS = 2  # in which only the layers nearest to a NaN are blamed for it
MOST_HARM_FOR_16_BITS = 10  # they gain about 30 dB, which from here just reaches the 20 that a repair aims at
LEAST_GAIN = 3  # dB, for which it is worth keeping layers wide that have not cured the damage


def guard(plan: Plan, planner: Planner, testbed: Testbed) -> tuple[Plan, list[Damage]]:
    """The plan to use, and the damage that it still does."""
    blame = Blame(plan.graph, planner.profile, testbed.pool, testbed.toolchain)

    def damage_of(plan: Plan) -> list[Damage]:
        """The worst first."""
        return sorted(find_damage(plan.graph, planner.apply(plan), planner.profile, testbed), key=lambda x: x.db)

    damage = damage_of(plan)
    best, least_damage = plan, damage
    for turn in range(ROUNDS):
        if not damage:
            break
        if damage[0].is_lost:
            names = blame.for_nans(plan, planner.apply(plan), damage[0], is_thorough=turn >= GENTLE_ROUNDS)
            culprits = dict.fromkeys(names, math.inf)
        else:
            culprits = blame.for_noise(plan, damage) if plan.policy.is_automatic else {}
        if (policy := _remedy(plan, damage, culprits)) is None:
            break
        plan = planner.plan(plan.graph, policy)
        damage = damage_of(plan)
        if not damage or damage[0].db >= least_damage[0].db + LEAST_GAIN:
            best, least_damage = plan, damage
        elif turn and not any(each.is_whole for each in damage):  # neither 16 bits nor float helped a part
            break
    return best, least_damage


def _remedy(plan: Plan, damage: list[Damage], culprits: dict[str, float]) -> Policy | None:
    whole = [each for each in damage if each.is_whole]
    reason = f"in 8 bits, {(whole or damage)[0]}"
    if reasons := {name: reason for name in culprits if name not in plan.dictated}:
        need_float = (x for x in reasons if culprits[x] > MOST_HARM_FOR_16_BITS or not is_8_bits(plan.choices[x]))
        return plan.policy.widening(reasons).keeping_in_float(dict.fromkeys(need_float, reason))
    if whole and not culprits and plan.policy.is_automatic and (tables := _tables(plan)):
        return plan.policy.keeping_in_float(dict.fromkeys(tables, reason))
    return None


def answer_for(plan: Plan, damage: list[Damage], log: logging.Logger) -> None:
    """Fail the build if a result is still ruined, unless the user's own settings may be why."""
    for each in damage:
        if each.is_lost or (each.is_whole and each.db < RUINED and is_answerable(plan)):
            raise ruin(f"{each}, and widening layers did not mend that", None if each.is_lost else each.db)
    if damage:
        cure = "The report ranks the layers by harm; quantization.skip keeps them in float."
        log.warning("Quantization ruins some or all of a result: %s. %s", damage[0], cure)
    elif any(ON_VALIDATION in each.reason for each in plan.choices.values()):
        cure = "Calibrate on samples like them for a faster model."
        log.warning("Layers were widened for the validation samples, which are unlike the others. %s", cure)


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
