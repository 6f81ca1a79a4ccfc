"""Models that carry state from one run to the next, such as a decoder's caches."""

from passes.state.caches import KeepCaches
from passes.state.last import KeepLast
from passes.state.pairs import state_pairs, with_state
from passes.state.samples import StateInputs, carry_state
from passes.state.thinning import RestoreLogits, ThinLogits
