"""Every setting of a build. The JSON Schema and docs/config.md are made from these classes and their docstrings."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from passes.support.text import split_command


@dataclass(frozen=True)
class Reference:
    """A class or a function of the user's, in a file or in a module. `passes.plugins.resolve` loads it."""

    source: Path | str
    name: str

    def __str__(self) -> str:
        return f"{self.source}:{self.name}"


def _path(value: Any, info: ValidationInfo) -> Path:
    """Relative paths start at the folder that the validation context names, or else at the working one."""
    if not isinstance(value, str | int | Path) or isinstance(value, bool) or value == "" or "\0" in str(value):
        raise ValueError("it must be a path")
    try:
        os.fsencode(str(value))
    except UnicodeEncodeError:
        raise ValueError("this locale has no such file names; set PYTHONUTF8=1") from None
    return Path(info.context or "", os.path.expanduser(str(value))).absolute()


def _source(value: Any, info: ValidationInfo) -> Path | str:
    if str(value).endswith(".py"):
        return _path(value, info)
    if isinstance(value, str) and all(part.isidentifier() for part in value.split(".")):
        return value
    raise ValueError("it must name a .py file or a module")


def _code(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, Reference) or callable(value):  # from Python, the object itself will do
        return value
    source, _, name = str(value).rpartition(":")
    if not source or not name.isidentifier():
        raise ValueError("it must be file.py:Name or package.module:Name")
    return Reference(_source(source, info), name)


def _data(value: Any, info: ValidationInfo) -> Any:
    is_code = isinstance(value, Reference) or callable(value) or re.fullmatch(r"(.*\.py|[\w.]{2,}):\w+", str(value))
    return _code(value, info) if is_code else _path(value, info)


def _size(value: Any) -> int | tuple[int, int]:
    text = "..".join(map(str, value)) if isinstance(value, tuple) else str(value)
    if not (found := re.fullmatch(r"(\d+)(?:\s*\.\.\s*(\d+))?", text)):
        raise ValueError("it must be a size such as 224, or a range such as 1..8")
    low, high = int(found[1]), int(found[2] or found[1])
    if low > high:
        raise ValueError("the smaller size must come first")
    return low if low == high else (low, high)


def _command(value: str, info: ValidationInfo) -> str:
    program, *flags = split_command(value) or [""]
    return shlex.join([str(_path(program, info)), *flags]) if os.path.dirname(program) else value


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("the low end must be below the high end")
    return bounds


def _has_no_shape(constants: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    if both := constants.keys() & info.data.get("shapes", {}).keys():
        raise ValueError(f"{min(both)!r} is under `shapes` too, but a constant has the shape of its value")
    return constants


def _one_or_more(item: Any) -> BeforeValidator:
    return BeforeValidator(_several, json_schema_input_type=item | list[item])


Target = Literal[
    "portable", "host", "generic", "avx2", "avx-vnni", "avx512-vnni", "neon", "neon-dot", "neon-i8mm", "wasm"
]
Location = Annotated[Path, PlainValidator(_path, json_schema_input_type=str)]
Source = Annotated[Path | str, PlainValidator(_source, json_schema_input_type=str)]
Code = Annotated[Any, PlainValidator(_code, json_schema_input_type=str)]  # a Reference, or the object
Data = Annotated[Any, PlainValidator(_data, json_schema_input_type=str)]  # a Path, or as Code
Size = Annotated[int | tuple[int, int], PlainValidator(_size, json_schema_input_type=int | str)]
Names = Annotated[tuple[str, ...], _one_or_more(str)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, given: Any) -> Any:
        """A key with nothing after it, as when its lines are commented out, keeps its default."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}


class Calibration(Section):
    data: Data = None
    """The samples: a .npz or .npy file, a folder, a .txt file of lines, or `file.py:function`."""
    limit: PositiveInt | None = None
    """Use at most this many samples."""
    method: Literal["auto", "minmax", "percentile", "kl", "admm", "ema"] = "auto"
    """How observed values become ranges."""
    percentile: float = Field(default=99.5, gt=0, le=100)
    """For the method `percentile`: the share of samples whose extremes a range covers."""


class Image(Section):
    color: Literal["rgb", "bgr", "gray"] | None = None
    """The model's channels. By default `rgb` for an input of three and `gray` for an input of one."""
    layout: Literal["nchw", "nhwc"] | None = None
    """Whether the input has its channels first or last. By default its shape decides."""
    resize: PositiveInt | Literal["stretch", "letterbox"] | None = None
    """The length of the shorter side before a centre crop; or `stretch`; or `letterbox`, centred and filled with 114.
    By default the picture is scaled until it just covers the input, and then cropped."""
    scale: PositiveFloat = 1 / 255
    """A pixel becomes `(pixel * scale - mean) / std`."""
    mean: Annotated[tuple[float, ...], _one_or_more(float), Field(min_length=1)] = (0.0,)
    """One number, or one for each channel in the order of `color`."""
    std: Annotated[tuple[PositiveFloat, ...], _one_or_more(float), Field(min_length=1)] = (1.0,)
    """One number, or one for each channel in the order of `color`."""
    embed: bool = False
    """The bundle takes uint8 pixels, channels last, and normalises them itself."""


class Text(Section):
    tokenizer: Location | None = None
    """The model's `tokenizer.json`, for samples that are lines of text."""


class Quantization(Section):
    skip: Names = ()
    """Nodes that stay in float, as names or patterns with `*`. One that matches no node is an error."""
    weights: Literal["auto", "max_abs", "admm"] = "auto"
    """How weights are rounded. `auto` uses error feedback and corrects the biases."""
    granularity: Literal["auto", "tensor"] = "auto"
    """`auto` gives each channel of an activation its own scale where that helps; `tensor` never does."""
    symmetric: bool = False
    """Centre each activation range on zero. The methods `kl` and `admm` always do."""
    activation_clamp: int | None = Field(default=None, ge=1, le=127)
    """Use only the codes within this distance of 128. By default any of the 256 may be used."""
    weight_clamp: int = Field(default=127, ge=1, le=127)
    """The largest magnitude of a quantized weight."""
    narrow_sums: bool = True
    """Choose weights that can be summed in 16 bits, or multiplied in pairs. `false` gives up speed for a few dB."""
    time_per_db: PositiveFloat = 2
    """The percentage of run time that a decibel is worth. More buys accuracy with shorter runs and wider layers."""
    runs: dict[str, Literal[0, 1, 2, 4, 8, 16]] = {}
    """For nodes, by name or pattern: the length of a narrow run in steps of four weights, or 0 for no narrowing."""
    ranges: dict[str, Annotated[tuple[float, float], AfterValidator(_ordered)]] = {}
    """For tensors, by name: `[low, high]`, in place of what calibration finds."""


class Validation(Section):
    data: Data = None
    """Samples to judge the result on, in any form of `calibration.data`. By default some of those are held back."""
    labels: Location | None = None
    """A text file with `file class`, or only `class`, on each line."""
    metric: Code = None
    """`file.py:function`: a score of your own, higher being better, which takes the place of top-1 accuracy."""
    max_drop: float | None = Field(default=None, ge=0)
    """A budget: the most that top-1 accuracy, in points, or the metric may fall below that of float."""
    min_db: float | None = None
    """A budget: the least signal-to-noise ratio of each output against float."""


class CustomPass(Section):
    use: Code
    """The pass's class: `file.py:Name` or `package.module:Name`."""
    after: str | None = None
    """The pass that it follows."""
    before: str | None = None
    """The pass that it precedes."""
    options: dict[str, Any] = {}
    """The keyword arguments of the class, checked against its annotations."""

    _folder: Path = Path()

    @property
    def folder(self) -> Path:
        """Where an option that is a relative path starts."""
        return self._folder

    @model_validator(mode="after")
    def _has_one_anchor(self, info: ValidationInfo) -> Self:
        self._folder = Path(info.context or self._folder)
        if (self.after is None) == (self.before is None):
            raise ValueError("a pass needs exactly one of 'after' and 'before'")
        return self


class Config(Section):
    """The settings of an Octavo build."""

    model: Location | None = None
    """The ONNX file. Required, unless the model is passed from Python."""
    output: Location
    """The folder that the bundle is written to."""
    precision: Literal["int8", "float32"] = "int8"
    """`float32` needs no samples."""
    shapes: dict[str, tuple[Size, ...]] = {}
    """For inputs with symbolic dimensions: each size, or a range such as `1..8`. By default, what the samples span."""
    bounds: dict[str, Annotated[int, Field(ge=0, strict=True)]] = {}
    """For sizes that the inputs' values decide: the most that each may be, by the name that the build prints."""
    constants: Annotated[dict[str, Any], AfterValidator(_has_no_shape)] = {}
    """Inputs whose value is fixed, each a number or nested lists. The bundle does not take them."""
    state: dict[str, str] | None = None
    """For `model.stream()`: inputs, each with the output that it takes from the run before. `*` stands for the same
    text in both. By default, the names that the usual exporters give; `{}` means none."""
    keep_last: dict[str, int] = {}
    """For outputs: an axis of which only the last position is computed, such as `logits: 1`."""
    target: Annotated[tuple[Target, ...], _one_or_more(Target), Field(min_length=1)] = ("portable",)
    """`portable` runs on any CPU of the compiler's architecture, and picks the best kernels when it is loaded.
    `host` builds sooner, for this CPU alone. Or name one instruction set, or a list to choose from."""
    compiler: Annotated[str, Field(pattern=r"\S"), AfterValidator(_command)] | None = None
    """The C compiler's command, or `zig`. By default `$CC`, then `cc`, then `zig` if that is installed."""
    prefix: str = Field(default="model", pattern=r"^[A-Za-z][A-Za-z0-9_]*$")
    """The start of every C symbol, so that several models can link into one program."""
    calibration: Calibration = Calibration()
    """The samples that ranges and weights are chosen from."""
    image: Image = Image()
    """How a picture becomes the input."""
    text: Text = Text()
    """How a line of text becomes the inputs."""
    quantization: Quantization = Quantization()
    """What is quantized, and how."""
    validation: Validation = Validation()
    """What the report measures on, and the accuracy that the build must reach."""
    passes: tuple[CustomPass, ...] = ()
    """Passes of your own."""
    disable: Names = ()
    """Optional passes to leave out. `--list-passes` marks them."""
    plugins: Annotated[tuple[Source, ...], _one_or_more(str)] = ()
    """Python files or modules that add operators. They are loaded before the model is read."""
