"""Bringing the JSON of an older lock up to date, one version at a time.

A step speaks only of stored names, so nothing that happens to the code can outdate it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Description: TypeAlias = dict[str, Any]

_CORE_OPERATORS_OF_2 = {
    *("Map", "Cast", "Quantize", "Dequantize", "Conv", "QConv", "MaxPool", "AveragePool", "Normalize", "Softmax"),
    *("MatMul", "Attention", "Recurrent", "Reshape", "Transpose", "Slice", "Expand", "Concat", "Pad", "Sizes", "Iota"),
    *("Observe", "Gather", "GatherAlong", "Locate", "Scatter", "Resample", "Reduce", "ArgReduce", "Accumulate"),
    *("TopK", "NonZero", "NonMaxSuppression", "Trim"),
}


def _from_1(description: Description) -> None:
    """Codes always reached 255, and no layer knew its input to be sparse."""
    added: dict[str, dict[str, int]] = {"Quantize": {"top": 255}, "QConv": {"density": 1}}
    for node in description["nodes"]:
        node["attributes"] |= added.get(node["op"], {})


def _from_2(description: Description) -> None:
    """A plug-in's operators were not marked as such."""
    for node in description["nodes"]:
        if node["op"] not in _CORE_OPERATORS_OF_2:
            node["op"] = f"custom.{node['op']}"


_STEPS: list[Callable[[Description], None]] = [_from_1, _from_2]
VERSION = len(_STEPS) + 1


def upgrade(description: Description, version: int) -> None:
    """Change the description of a graph, in place, from that version to today's."""
    for step in _STEPS[version - 1 :]:
        step(description)
