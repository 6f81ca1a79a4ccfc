"""Samples that leave the state out, and the sizes of a model that has state."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import runtime
from ir import Array, Graph
from ir.dims import highest
from passes.bundle import Toolchain, load_graph
from passes.samples import Loaded
from passes.samples.sentences import role_of
from passes.samples.slots import Slot
from passes.support.store import Sample, Store, naming

USUAL_CONTEXT = 2048  # tokens of a cache, and of a prompt, where `shapes` does not say. Unused room costs nothing.
FLAG = "use_cache_branch"  # false makes a merged decoder start its caches
_LENGTH_NAME = re.compile("past|seq|len|time|cache|token|frame", re.IGNORECASE)
Span = tuple[int, int]


class StateInputs:
    """What the declared inputs say of a model's state."""

    def __init__(self, slots: Sequence[Slot], state: Collection[str]) -> None:
        self.state = [slot for slot in slots if slot.name in state and slot.axes is not None]
        self.others = [slot for slot in slots if slot.name not in state]
        self._shared: dict[str | None, tuple[str, int]] = {}  # by symbol: another input that has it, and at which axis
        for slot in self.others:
            self._shared |= {axis.symbol: (slot.name, i) for i, axis in enumerate(slot.axes or ()) if axis.symbol}
        self.grows = any(self._grows(slot, axis) for slot in self.state for axis in range(len(slot.axes or ())))
        self._flag = next((slot for slot in self.others if slot.name == FLAG), None) if self.state else None

    def optional(self, slots: Sequence[Slot]) -> list[Slot]:
        """The slots, of which samples need not fill those that `start` does."""
        names = {slot.name for slot in (*self.state, self._flag) if slot}
        return [replace(slot, is_optional=True) if slot.name in names else slot for slot in slots]

    def start(self, sample: Sample) -> Sample:
        """What a sample lacks, as a new stream would have it."""
        lacking = {}
        for slot in (slot for slot in self.state if slot.name not in sample):
            shape = [self._start_size(slot, axis, sample) for axis in range(len(slot.axes or ()))]
            lacking[slot.name] = np.zeros(shape, slot.dtype)
        if self._flag and FLAG not in sample:
            lacking[FLAG] = np.zeros([1] * len(self._flag.axes or ()), self._flag.dtype)
        return lacking

    def continues(self, sample: Sample) -> bool:
        """Whether a sample goes on from the one before it. A prompt does not: it fills a cache by itself."""
        if self._flag:
            return bool(np.all(sample.get(FLAG, False)))
        by_role = {role_of(name): value for name, value in sample.items()}
        tokens, mask = by_role.get("ids"), by_role.get("attention_mask")
        if not self.grows or tokens is None or not tokens.ndim:
            return True
        return tokens.shape[-1] == 1 if mask is None else mask.shape[-1] > tokens.shape[-1]

    def with_room(self, shapes: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
        """The bounds so far, with room for a stream: from an empty cache to a long one, and for any count of tokens."""
        known = {slot.name: _spans(slot, shapes) for slot in (*self.state, *self.others)}
        batch = next((spans[0] for slot in self.others if (spans := known[slot.name])), None)
        longest = 0  # of the caches
        for slot in self.state:
            spans = known[slot.name]
            for index, axis in enumerate(slot.axes or ()):
                if self._grows(slot, index):
                    high = axis.high or max(_high(spans[index], 0), USUAL_CONTEXT)
                    spans[index], longest = (0, high), max(longest, high)
                elif axis.high is None and axis.symbol in self._shared:
                    name, place = self._shared[axis.symbol]
                    spans[index] = known[name][place]
                elif axis.high is None:
                    spans[index] = spans[index] or batch
        if longest:
            self._widen_tokens(known, longest, min(longest, USUAL_CONTEXT) // max(1, _high(batch, 1)))
        return {**shapes, **{name: spans for name, spans in known.items() if spans and all(spans)}}

    def _widen_tokens(self, known: dict[str, list[Span | None]], past: int, room: int) -> None:
        """Let a run take `room` new tokens, where `shapes` does not say. A mask covers the past tokens too."""

        def widen(slot: Slot, least: int) -> int:
            high = _high(known[slot.name][1], 1)
            if slot.axes and slot.axes[1].high is None:
                high = max(high, least)
                known[slot.name][1] = 1, high
            return high

        slots = [slot for slot in self.others if slot.axes and len(slot.axes) > 1 and _is_per_token(slot.name)]
        masks = [slot for slot in slots if role_of(slot.name) == "attention_mask"]
        tokens = 1
        for slot in slots:
            if slot not in masks:
                tokens = max(tokens, widen(slot, room))
        for slot in masks:
            widen(slot, past + tokens)

    def _grows(self, slot: Slot, index: int) -> bool:
        """An axis that only the state has is either its length, or a batch that the model does not name."""
        axes = slot.axes or ()
        axis = axes[index]
        if axis.size is not None or axis.symbol in self._shared:
            return False
        is_named = bool(_LENGTH_NAME.search((axis.symbol or "").replace(slot.name, "")))
        is_tokens_of_cache = len(axes) == 4 and index == 2  # [batch, heads, tokens, depth]
        return axis.low == 0 or is_named or is_tokens_of_cache

    def _start_size(self, slot: Slot, index: int, sample: Sample) -> int:
        axis = (slot.axes or ())[index]
        if axis.size is not None:
            return axis.size
        if self._grows(slot, index):
            return 0
        name, place = self._shared.get(axis.symbol, ("", 0))
        if name in sample:
            return sample[name].shape[place]
        batch = next((len(sample[x.name]) for x in self.others if x.name in sample and sample[x.name].ndim), 1)
        return batch if axis.admits(batch) else axis.low


def carry_state(graph: Graph, inputs: StateInputs, sources: Sequence[Loaded], toolchain: Toolchain) -> None:
    """Run the float model through each source's samples in order, and give each the state that it then meets."""
    model = None
    for loaded in sources:
        indices = range(len(loaded.store))
        lacks = [not graph.state.keys() <= shapes.keys() for shapes in loaded.store.shapes]
        goes_on = [index > 0 and lacks[index] and inputs.continues(loaded.store.read(index)) for index in indices]
        if not any(goes_on):
            continue
        model = model or load_graph(graph, replace(toolchain, is_hasty=True))
        loaded.carried = _carried(graph, model, loaded, goes_on)


def _carried(graph: Graph, model: runtime.Model, loaded: Loaded, goes_on: Sequence[bool]) -> Store:
    samples, carried = loaded.select(), Store()
    state: Sample = {}
    for index, sample in enumerate(samples):
        if not goes_on[index] or not all(_fits(graph, name, value, sample[name]) for name, value in state.items()):
            state = {}
        state = {name: value for name, value in state.items() if name not in loaded.store.shapes[index]}
        carried.append(state, "")
        inputs = sample | state
        with naming(samples, index):
            outputs = model.run(inputs)
        for name, output in graph.state.items():
            is_unchanged = outputs[output].shape[:1] == (0,)  # a merged decoder says so by an empty batch
            state[name] = inputs[name] if is_unchanged else outputs[output]
    return carried


def _fits(graph: Graph, name: str, value: Array, start: Array) -> bool:
    """Whether a state suits a sample, given how that would start. It does not once it is full, or the batch changes."""
    sizes = zip(value.shape, start.shape, graph.types[name].shape)
    return all(size == first or (first == 0 and size <= highest(dim)) for size, first, dim in sizes)


def _high(span: Span | None, default: int) -> int:
    return span[1] if span else default


def _is_per_token(name: str) -> bool:
    return role_of(name) is not None or name in ("decoder_input_ids", "inputs_embeds")


def _spans(slot: Slot, shapes: Mapping[str, Sequence[Any]]) -> list[Span | None]:
    """None where nothing bounds an axis yet."""
    if slot.name in shapes:
        return [(size, size) if isinstance(size, int) else (size[0], size[1]) for size in shapes[slot.name]]
    return [None if axis.high is None else (axis.low, axis.high) for axis in slot.axes or ()]
