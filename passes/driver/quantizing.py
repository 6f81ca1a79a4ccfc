"""The passes from a float graph to a quantized one. Each hands what it learns to the next in a new context."""

from dataclasses import dataclass, replace

from ir import Graph
from passes.calibration import Profile, calibrate, instrument, without_observers
from passes.calibration.layers import matching
from passes.calibration.measuring import Needs
from passes.calibration.profile import profile_key, remembered
from passes.context import Context
from passes.driver.manifest import tool_versions
from passes.driver.snapshots import compiler_fingerprint
from passes.evaluation.media import media_of
from passes.evaluation.pool import Pool, Split
from passes.quantization import Planner, Policy, fold_ranges
from passes.quantization.budget import meet_budget
from passes.quantization.guard import answer_for, guard
from passes.support import memory


@dataclass(frozen=True)
class Instrument:
    """Put an Observe on each tensor that may be rounded to 8 bits."""

    def __call__(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        for setting in ("skip", "runs"):  # a misspelt name should fail before the long steps
            for pattern in getattr(context.config.quantization, setting):
                matching(pattern, graph, setting)
        reference = memory.on_disk(graph)
        return instrument(reference), replace(context, reference=reference)


@dataclass(frozen=True)
class Calibrate:
    """Run the float model on the samples, fill `context.statistics`, and take the Observe nodes out again."""

    def __call__(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        plain, tensors = without_observers(graph)
        needs, split = Needs.of(context.config), Split.as_given(len(context.samples), len(context.held_out))
        pool = Pool(
            context.samples, context.held_out, split, media_of(plain, context.samples), has_variants=needs.is_wary
        )

        def measure() -> Profile:
            return calibrate(plain, tensors, pool, needs, context.toolchain)

        if context.config.plugins or context.config.passes:  # they may define operators, which no key would cover
            profile = measure()
        else:
            settings = (repr((needs, split, pool.media)), repr(tool_versions()), compiler_fingerprint())
            profile = remembered(
                profile_key(plain, tensors, pool.select([*split.members, *split.held_out]), *settings), measure
            )
        final = replace(pool, split=profile.split)
        return plain, replace(
            context,
            samples=final.select(final.split.members),
            held_out=final.select(final.split.held_out),
            statistics=profile,
            pool=final,
            planner=Planner(context.reference or plain, profile, context.log),
        )


@dataclass(frozen=True)
class FoldRanges:
    """Give each tensor that a layer reads its final range, in `graph.ranges`."""

    def __call__(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        graph, policy = fold_ranges(graph, context.statistics, Policy(context.config))
        return graph, replace(context, policy=policy)


@dataclass(frozen=True)
class MeetBudget:
    """Search for settings that meet `validation.min_db` and `max_drop`, and hand them to the later passes."""

    def __call__(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        assert context.planner and context.policy
        best = meet_budget(graph, context.policy, context.planner, context.testbed, context.log)
        return best.plan.graph, replace(context, policy=best.policy)


@dataclass(frozen=True)
class Guard:
    """Try the quantized model, and widen the layers that would ruin a result, or a part of one."""

    def __call__(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        assert context.planner and context.policy
        first = context.planner.plan(graph, context.policy)
        plan, damage = guard(first, context.planner, context.testbed)
        answer_for(plan, damage, context.log)
        return graph, replace(context, policy=plan.policy)


@dataclass(frozen=True)
class InsertScales:
    """Decide how each layer is computed, in `context.plan`, and put Quantize and Dequantize before it."""

    def __call__(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        assert context.planner and context.policy
        plan = context.planner.plan(graph, context.policy)
        return context.planner.insert_scales(plan), replace(context, plan=plan)


@dataclass(frozen=True)
class QuantizeWeights:
    """Turn each layer of the plan into a QConv, and store embedding tables in 8 bits."""

    def __call__(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        assert context.planner and context.plan
        quantized = context.planner.quantize_weights(graph, context.plan)
        # The Hessians are as large as the model, and of no further use. A pass of the user's may yet read the rest.
        statistics = replace(context.statistics, hessians={}) if context.config.passes else Profile()
        return quantized, replace(context, statistics=statistics, planner=None)
