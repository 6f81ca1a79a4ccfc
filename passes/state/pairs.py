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
    ("h", "hn"),
    ("c", "cn"),
    ("h0", "hn"),
    ("c0", "cn"),
)
# These could as well name a model's data and its result, so they count only for inputs that are called state or cache.
VAGUE = (("*_in", "*_out"), ("in_*", "out_*"), ("*", "*_out"), ("*", "new_*"), ("*", "next_*"), ("*", "out_*"))
_STATE_NAME = re.compile(r"(?<!hidden_)state|cache", re.IGNORECASE)


def state_pairs(inputs: Sequence[str], outputs: Sequence[str], setting: Mapping[str, str] | None) -> dict[str, str]:
    """From input to output, in the order of the inputs."""
    return _found_by_name(inputs, outputs) if setting is None else _from_setting(inputs, outputs, setting)


def _from_setting(inputs: Sequence[str], outputs: Sequence[str], setting: Mapping[str, str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for source, target in setting.items():
        pairs |= _required(inputs, outputs, source, target)
    if len(set(pairs.values())) < len(pairs):
        raise UserError("two inputs take the same output", place="state", cure="Give each input an output of its own.")
    return {name: pairs[name] for name in inputs if name in pairs}


def _found_by_name(inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for name in inputs:
        patterns = USUAL + VAGUE if _STATE_NAME.search(name) else USUAL
        candidates = (_renamed(name, source, target) for source, target in patterns)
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
        cure = f"Use the name of an input, such as {nearest(source, inputs)}."
        if any(_renamed(name, source, target) in inputs for name in outputs):
            cure = f"Write the input first: {target!r}: {source!r}."
        raise refusal(f"no input matches {source!r}", cure)
    # A decoder may take an encoder's keys under the same pattern as its own, and never return them.
    if not (found := {name: output for name, output in named.items() if output in outputs}):
        missing = next(iter(named.values()))
        raise refusal(f"there is no output {missing!r}", f"Use the name of one, such as {nearest(missing, outputs)}.")
    return found


def _renamed(name: str, source: str, target: str) -> str | None:
    """`target`, with what each `*` of `source` stands for in the name. None if that does not match."""
    if not (match := re.fullmatch("(.*)".join(map(re.escape, source.split("*"))), name, re.DOTALL)):
        return None
    return "".join(part + text for part, text in zip(target.split("*"), (*match.groups(), "")))
