"""Which outputs a stream hands to which inputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ir import Graph, UserError
from ir.dims import highest, lowest
from ir.errors import nearest

# As optimum, ONNX Runtime's builders, Silero and sherpa-onnx name them.
USUAL = (
    ("past_key_values*", "present*"),
    ("past*", "present*"),
    ("state", "stateN"),
    *((name, f"{name[0]}n") for name in ("h", "c", "h0", "c0")),
)
# These could as well name a model's data and its result, so they count only for inputs that are called state or cache.
VAGUE = (("*_in", "*_out"), ("in_*", "out_*"), ("*", "*_out"), ("*", "new_*"), ("*", "next_*"), ("*", "out_*"))
_STATE_NAME = re.compile(r"(?<!hidden_)state|cache", re.IGNORECASE)


def state_pairs(inputs: Sequence[str], outputs: Sequence[str], setting: Mapping[str, str] | None) -> dict[str, str]:
    """From input to output, in the order of the inputs."""
    if setting is not None:
        found: dict[str, str] = {}
        for patterns in setting.items():
            found |= _required(inputs, outputs, *patterns)
        if len(set(found.values())) < len(found):
            raise UserError(
                "two inputs take the same output", place="state", cure="Give each input an output of its own."
            )
        return {name: found[name] for name in inputs if name in found}
    pairs: dict[str, str] = {}
    for name in inputs:
        candidates = (_renamed(name, *each) for each in USUAL + (VAGUE if _STATE_NAME.search(name) else ()))
        if output := next((x for x in candidates if x in outputs and x not in pairs.values()), None):
            pairs[name] = output
    return pairs


def with_state(graph: Graph, pairs: Mapping[str, str], is_given: bool) -> Graph:
    """A pair that cannot work is an error if the config `is_given` it. One found by its names is then no state."""
    state = {}
    for name, output in pairs.items():
        before, after = graph.types[name], graph.types[graph.outputs[output]]
        overlap = (lowest(a) <= highest(b) and lowest(b) <= highest(a) for a, b in zip(before.shape, after.shape))
        if (before.dtype, before.rank) == (after.dtype, after.rank) and all(overlap):
            state[name] = output
        elif is_given:
            cause = f"output {output!r} is {after}, so it cannot become input {name!r}, which is {before}"
            cure = "Pair each input with its own output. If the state grows, give it a range under `shapes`: 0..2048."
            raise UserError(cause, place="state", cure=cure)
    return replace(graph, state=state)


def _required(inputs: Sequence[str], outputs: Sequence[str], source: str, target: str) -> dict[str, str]:
    def refusal(cause: str, cure: str) -> UserError:
        return UserError(cause, place=f"state.{source}", cure=cure)

    if source.count("*") != target.count("*"):
        raise refusal(f"{source!r} and {target!r} differ in their number of `*`", "Write as many in both.")
    named = {name: output for name in inputs if (output := _renamed(name, source, target))}
    if not named:
        raise refusal(f"no input matches {source!r}", f"Use the name of an input, such as {nearest(source, inputs)}.")
    # A decoder may take an encoder's keys under the same pattern as its own, and never return them.
    if not (found := {name: output for name, output in named.items() if output in outputs}):
        missing = next(iter(named.values()))
        raise refusal(f"there is no output {missing!r}", f"Use the name of one, such as {nearest(missing, outputs)}.")
    return found


def _renamed(name: str, source: str, target: str) -> str | None:
    if not (match := re.fullmatch("(.*)".join(map(re.escape, source.split("*"))), name, re.DOTALL)):
        return None
    return "".join(part + text for part, text in zip(target.split("*"), (*match.groups(), "")))
