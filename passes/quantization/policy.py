"""What a plan must obey."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ir import Graph, Range
from passes.calibration import Profile
from passes.calibration.ranges import choose_ranges, configured_ranges
from passes.config.settings import Config, Quantization

CLASSIC_SETTINGS = ("weights", "granularity", "symmetric", "activation_clamp", "weight_clamp")


@dataclass(frozen=True, eq=False)
class Policy:
    """The guard and the budget search by changing this."""

    config: Config
    chosen_ranges: Mapping[str, Range] = field(default_factory=dict)  # as `fold_ranges` chose them by itself
    kept_in_float: Mapping[str, str] = field(default_factory=dict)  # layers, by output, and why
    widened: Mapping[str, str] = field(default_factory=dict)  # likewise: those that need 16 bits or more

    @property
    def is_automatic(self) -> bool:
        """Whoever asks for a classic scheme gets it in every layer, and a warning if it does damage."""
        settings, defaults = self.config.quantization, Quantization()
        is_usual = all(getattr(settings, key) == getattr(defaults, key) for key in CLASSIC_SETTINGS)
        return is_usual and self.config.calibration.method == "auto"

    def is_imposed(self, graph: Graph, tensor: str) -> bool:
        """Whether a tensor's range comes from the config or from a pass of the user's. Such a one is used as it is."""
        if (span := graph.ranges.get(tensor)) is None:
            return False
        chosen = self.chosen_ranges.get(tensor)
        return not (chosen and np.array_equal(span.low, chosen.low) and np.array_equal(span.high, chosen.high))

    def widening(self, layers: Mapping[str, str]) -> "Policy":
        return replace(self, widened={**self.widened, **layers})

    def keeping_in_float(self, layers: Mapping[str, str]) -> "Policy":
        return replace(self, kept_in_float={**self.kept_in_float, **layers})


def fold_ranges(graph: Graph, profile: Profile, policy: Policy) -> tuple[Graph, Policy]:
    """The graph with a range for each tensor that can be rounded, and a policy that knows which are the user's."""
    chosen = choose_ranges(graph, profile, policy.config)
    configured = configured_ranges(graph, chosen, policy.config)
    imposed = {name: span for name, span in graph.ranges.items() if policy.is_imposed(graph, name)}
    untaken = dict.fromkeys(sorted(profile.untaken), "it lies in a branch that no sample takes")
    return graph.with_ranges(chosen | configured | imposed), replace(
        policy.keeping_in_float(untaken), chosen_ranges=chosen
    )
