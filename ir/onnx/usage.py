"""What is known of how a model will be used, besides the shapes of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ir.tensors import Array


@dataclass(frozen=True)
class Usage:
    samples: Sequence[Mapping[str, Array]] = ()  # only read if the model leaves something to them
    constants: Mapping[str, Any] = field(default_factory=dict)  # the setting of that name
    bounds: Mapping[str, int] = field(default_factory=dict)  # likewise
    tell: Callable[[str], None] = lambda message: None  # is given each choice that the user should know of
