"""Lines of text as samples, through the `tokenizers` library."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ir import Array, UserError
from passes.samples.slots import Axis, Slot
from passes.support.text import read_text

# Where tokenizer.json has none. Most encoders have positions for 512 tokens.
_TRUNCATION = {"direction": "Right", "max_length": 512, "strategy": "LongestFirst", "stride": 0}
_PADDING = {"direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
# What a tokenizer gives, and the usual names of the inputs that take it.
_ROLES = {
    "ids": ("input_ids", "input_word_ids", "token_ids", "tokens"),
    "attention_mask": ("attention_mask", "input_mask"),
    "type_ids": ("token_type_ids", "input_type_ids", "segment_ids"),
    "positions": ("position_ids",),
}


def read_lines(path: Path) -> dict[int, str]:
    """Those that are not blank, by number."""
    lines = re.split(r"\r\n|\r|\n", read_text(path))
    return {number: line for number, line in enumerate(lines, 1) if line.strip()}


class TextInputs:
    """Turns a line into the model's inputs. A tab parts the two texts of a pair."""

    def __init__(self, slots: Sequence[Slot], tokenizer: Path, place: str) -> None:
        self._roles = {slot.name: _role(slot, slots, place) for slot in slots}
        self._tokenizer = _load(tokenizer, slots[0].axes[-1] if slots[0].axes else Axis())

    def encode(self, line: str, place: str) -> dict[str, Array]:
        first, _, second = line.strip().partition("\t")
        try:
            [encoding] = self._tokenizer.encode_batch([(first, second) if second else first])
        except Exception as error:  # the library raises no narrower type
            cure = "Leave the line out, or check that `text.tokenizer` came with the model."
            raise UserError(f"the tokenizer refuses the line: {error}", place=place, cure=cure) from None
        parts = {
            "ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "type_ids": encoding.type_ids,
            "positions": range(len(encoding.ids)),
        }
        return {name: np.array(parts[role], np.int64) for name, role in self._roles.items()}


def role_of(input_name: str) -> str | None:
    """What a tokenizer would fill an input with, by its name."""
    return next((role for role, names in _ROLES.items() if input_name.lower().removesuffix(":0") in names), None)


def _role(slot: Slot, slots: Sequence[Slot], place: str) -> str:
    if len(slots) == 1 and slot.dtype.kind in "iu":
        return "ids"
    if role := role_of(slot.name):
        return role
    known = ", ".join(names[0] for names in _ROLES.values())
    cure = "Give the samples as a .npz file or as file.py:function, or take them from a program with `octavo record`."
    raise UserError(f"text fills inputs such as {known}, but not {slot.name!r}", place=place, cure=cure)


def _load(path: Path, length: Axis) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        cause = "samples of text need the library `tokenizers`"
        raise UserError(cause, place="text.tokenizer", cure="Run `pip install tokenizers`.") from None
    content = read_text(path)
    try:
        tokenizer: Any = Tokenizer.from_str(json.dumps(_fitted(json.loads(content), length)))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # a step that version 1 adds
    except Exception as error:  # the library raises no narrower type
        cure = "Give the tokenizer.json that came with the model."
        raise UserError(f"the file is not a tokenizer: {error}", place=str(path), cure=cure) from None


def _fitted(settings: dict[str, Any], length: Axis) -> dict[str, Any]:
    """The model's input decides the length. The file's own padding is for batches, and would hide all other lengths."""
    truncation, padding = _TRUNCATION | (settings.get("truncation") or {}), _PADDING | (settings.get("padding") or {})
    truncation["max_length"] = length.high or truncation["max_length"]
    padding |= {"strategy": {"Fixed": length.low}, "pad_to_multiple_of": None}
    return settings | {"truncation": truncation, "padding": padding}
