"""Telling which inputs are pictures, and which are sounds."""

from collections.abc import Mapping, Sequence
from typing import Literal

import networkx as nx
import numpy as np

from ir import Array, Graph
from ir.ops import Attention, Conv, MatMul
from passes.support.picking import spread
from passes.support.store import Sample

MOST_COLOURS, LEAST_SIDE = 4, 32  # of a picture: RGBA, and large enough for an area to be flat to a few layers
MOST_TRACKS, LEAST_WAVE = 2, 256  # of a sound: stereo, and 16 ms at 16 kHz
MOST_WAVE_OFFSET = 0.25  # of its deviation: sound swings about zero
LEAST_SMOOTHNESS = 0.3  # the correlation of neighbours: far above chance for an embedding of 256 values
SAMPLES_SEEN = 4  # since one may be silent

Medium = Literal["picture", "sound"]


def media_of(graph: Graph, samples: Sequence[Sample]) -> dict[str, Medium]:
    """A cache may be shaped like a picture, and an embedding like a sound, so it also matters what reads an input."""
    media: dict[str, Medium] = {}
    seen = [samples[index] for index in spread(range(len(samples)), SAMPLES_SEEN)]
    for name in graph.inputs:
        if name in graph.state or not (readers := _first_layers(graph, name)):
            continue
        has_window = any(op.kernel != (1, 1) for op in readers)
        if all(colour_axis(sample[name]) is not None for sample in seen):
            media[name] = "picture"
        elif any(_is_wave(sample[name], has_window) for sample in seen):
            media[name] = "sound"
    return media


def inputs_of(medium: Medium, sample: Sample, media: Mapping[str, Medium]) -> list[str]:
    """By name. In this one sample, a picture may be too small to count."""
    names = [name for name in media if media[name] == medium]
    return [name for name in names if medium != "picture" or colour_axis(sample[name]) is not None]


def colour_axis(x: Array) -> int | None:
    """Counted from the end, if this is shaped like a picture or a batch of them."""
    if x.ndim < 3 or not x.size or not (x.dtype.kind == "f" or x.dtype == np.uint8):
        return None
    for axis, sides in ((-3, x.shape[-2:]), (-1, x.shape[-3:-1])):
        is_colours = x.shape[axis] == 3 if x.ndim == 3 else x.shape[axis] <= MOST_COLOURS  # [1, tokens, width] is none
        if is_colours and min(sides) >= LEAST_SIDE:
            return axis
    return None


def planes(x: Array) -> Array:
    """A view of a picture as [..., colours, height, width]."""
    return np.moveaxis(x, colour_axis(x) or -3, -3)


def _is_wave(x: Array, has_window: bool) -> bool:
    if x.dtype.kind != "f" or not x.size or x.ndim not in (1, 2, 3):
        return False
    if x.shape[-1] < LEAST_WAVE or max(x.shape[1:-1], default=1) > MOST_TRACKS:
        return False
    values = x.astype(np.float64)
    is_smooth = np.mean(values[..., 1:] * values[..., :-1]) > LEAST_SMOOTHNESS * np.mean(values**2)
    return bool(abs(values.mean()) < MOST_WAVE_OFFSET * values.std() and (has_window or is_smooth))


def _first_layers(graph: Graph, tensor: str) -> list[Conv]:
    """The layers that it reaches before any other product."""

    def onward(source: str, _: str) -> bool:
        node = graph.producer(source)
        return not (node and isinstance(node.op, Conv | Attention | MatMul))

    reached = map(graph.producer, nx.descendants(nx.subgraph_view(graph.network, filter_edge=onward), tensor))
    return [node.op for node in reached if node and isinstance(node.op, Conv)]
