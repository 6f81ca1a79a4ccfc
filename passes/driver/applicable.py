"""Refusing settings that a build would otherwise ignore."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ir import UserError
from passes.config.settings import Config, Section

# All that still has a say once the graph is fixed. `precision` says what to quantize, and nothing is left to.
_FOR_A_LOCK = ("model", "output", "precision", "target", "compiler", "prefix", "passes", "disable", "plugins")
_FOR_QUANTIZING = (
    *("quantization", "calibration.method", "calibration.percentile"),
    *("validation.min_db", "validation.max_drop"),
)
_FOR_JUDGING = ("validation.labels", "validation.metric")
_FOR_NORMALISING = ("image.scale", "image.mean", "image.std")


def check_for_model(config: Config, given: Literal["float", "quantized", "locked"], has_samples: bool) -> None:
    chosen = list(_chosen(config))
    if given == "locked":
        unused = [key for key in chosen if not _lies_in(key, _FOR_A_LOCK)]
        unused += ["the samples"] if has_samples and config.calibration.data is None else []
        reason = "the model is a quantized.onnx of Octavo's, in which all is decided but the target"
        _refuse(unused, reason, "or build from the original model")
    elif given == "quantized":
        unused = [key for key in chosen if _lies_in(key, _FOR_QUANTIZING + _FOR_JUDGING)]
        reason = "the model has quantized operators, so it is compiled as it is, with no float model to compare"
        _refuse(unused, reason, "or give the model as it was before it was quantized")
    elif config.precision == "float32":
        unused = [key for key in chosen if _lies_in(key, _FOR_QUANTIZING)]
        _refuse(unused, "the precision is float32, so nothing is quantized", "or set `precision: int8`")
    if "calibration.percentile" in chosen and config.calibration.method != "percentile":
        _refuse(["calibration.percentile"], "the method is another", "or set `calibration.method: percentile`")
    if "calibration.limit" in chosen and not has_samples:
        _refuse(["calibration.limit"], "there are no samples", "or set `calibration.data`")


def check_for_samples(config: Config, has_pictures: bool, has_text: bool, input_types: list[np.dtype]) -> None:
    if config.text.tokenizer and not has_text:
        _refuse(["text.tokenizer"], "no samples are text", "or give a .txt file of lines")
    chosen = [key for key in _chosen(config) if _lies_in(key, ("image",))]
    if not has_pictures:
        unused = [key for key in chosen if key == "image.resize" or not config.image.embed]
        _refuse(unused, "no samples are pictures, and arrays are used as they are", "or give a folder of pictures")
    if not any(dtype.kind == "f" for dtype in input_types):
        unused = [key for key in chosen if key in _FOR_NORMALISING and (key, config.image.scale) != ("image.scale", 1)]
        _refuse(unused, "an input of integers takes pixels as they are", "or give arrays as samples")


def _chosen(section: Section, prefix: str = "") -> Iterator[str]:
    """The keys whose values are not the defaults."""
    for key, field in type(section).model_fields.items():
        value = getattr(section, key)
        if isinstance(value, Section):
            yield from _chosen(value, f"{prefix}{key}.")
        elif value != field.default:
            yield prefix + key


def _lies_in(key: str, sections: tuple[str, ...]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _refuse(keys: list[str], reason: str, alternative: str) -> None:
    if keys:
        listed = ", ".join(keys)
        raise UserError(f"{listed} cannot apply: {reason}", place="the config", cure=f"Remove {listed}, {alternative}.")
