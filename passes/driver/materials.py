"""What a build is made from: the model, the samples and the user's code."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import onnx

from ir import Graph, UserError
from ir.graph import SEED
from ir.onnx import Usage, external_files, import_model, model_inputs, optional_inputs, read_model, tensor_value
from ir.onnx.export import has_lock, locked_graph
from ir.onnx.metadata import metadata_of
from ir.onnx.obstacles import listing_obstacles
from ir.onnx.reading import all_nodes
from passes import plugins
from passes.context import Context
from passes.driver import applicable
from passes.driver.manifest import hash_bytes, hash_file
from passes.samples import Axis, DeclaredSamples, Loaded, Source, load_samples, make_slots, open_source, spanned_shapes
from passes.state import StateInputs, carry_state, state_pairs, with_state
from passes.state.last import checked_axes
from passes.support import cache
from passes.support.parallel import in_parallel

# How the names of such operators start.
QUANTIZED_ACTIVATIONS = (
    "QLinear",
    "QuantizeLinear",
    "DynamicQuantize",
    "QGemm",
    "QAttention",
    "MatMulInteger",
    "ConvInteger",
)
QUANTIZED_WEIGHTS = ("DequantizeLinear", "MatMulNBits", "GatherBlockQuantized")


class Materials:
    """Files of samples are only listed at first, since a build that the cache has needs no more than their hashes."""

    def __init__(self, context: Context, model: onnx.ModelProto | None, samples: Iterable[Any] | None) -> None:
        config = context.config
        self._model_file = config.model if model is None else None
        self._model = model if model is not None else read_model(_required(config.model))
        self._model_hash = hash_file(self._model_file) if self._model_file else _hash_proto(self._model)
        self._model_data = external_files(self._model)
        self._locked = locked_graph(self._model)
        calibration = config.calibration.data if samples is None else samples
        given = self._given(has_samples=calibration is not None)
        self.context = replace(context, given=given, metadata=metadata_of(self._model))
        with listing_obstacles(self._model):
            inputs = [] if self._locked else [*model_inputs(self._model), *optional_inputs(self._model)]
        self._inputs = [each for each in inputs if each.name not in config.constants]
        applicable.check_for_model(config, given, has_samples=calibration is not None)
        self._slots = [] if self._locked else make_slots(self._inputs, config.shapes)
        names, outputs = [each.name for each in self._inputs], [each.name for each in self._model.graph.output]
        self._pairs = {} if self._locked else state_pairs(names, outputs, config.state)
        self._state = StateInputs(self._slots, self._pairs)
        self._slots = self._state.optional(self._slots)
        self._sources = {} if self._locked else self._open(calibration)
        has_pictures = any(source.picture for source in self._sources.values())
        has_text = any(source.is_text for source in self._sources.values())
        applicable.check_for_samples(config, has_pictures, has_text, [slot.dtype for slot in self._slots])
        self._loaded: dict[str, Loaded] = {}
        self._load([role for role, source in self._sources.items() if not source.files])  # code: only its results tell

    def hashes(self) -> dict[str, Any]:
        """By role, never by path."""
        config = self.context.config
        labels = config.validation.labels if "validation" in self._sources else None
        hashes = {
            "model": self._model_hash,
            "model_data": [hash_file(file) for file in self._model_data],
            **{role: self._hash_samples(role) for role in self._sources},
            "labels": labels and hash_file(labels),
            "passes": [_hash_code(custom.use) for custom in config.passes],
            "plugins": [_hash_code(source) for source in config.plugins],
            "metric": config.validation.metric and _hash_code(config.validation.metric),
        }
        return {role: found for role, found in hashes.items() if found}

    def take_graph(self) -> tuple[Graph, Context]:
        """Import the model, and let go of it. The context has the samples."""
        model, self._model = self._model, onnx.ModelProto()
        if self._locked:
            return self._locked, self.context
        if has_lock(model):
            self.context.log.warning(
                "The model is a quantized.onnx that has been edited since Octavo wrote it, so it is imported as an "
                "ordinary QDQ model: other bytes, and slower. For the same results, build from the unedited file."
            )
        config, log = self.context.config, self.context.log
        shapes = self._shapes()
        usage = Usage(DeclaredSamples(self._all_loaded), config.constants, config.bounds, partial(log.info, "%s"))
        with listing_obstacles(model):  # before the samples if it can be, as it finds its errors sooner
            graph = import_model(model, shapes, usage)
        graph = with_state(graph, self._pairs, is_given=config.state is not None)
        checked_axes(graph, config.keep_last)  # a slip should not wait for calibration
        self._tell_shapes(shapes, untold={*config.shapes, *list(graph.state)[1:]})  # a decoder has dozens of caches
        for loaded in self._all_loaded():
            loaded.is_seeded = SEED in graph.inputs
        if graph.state:
            carry_state(graph, self._state, self._all_loaded(), self.context.toolchain)
        self._inputs = []  # whose defaults are parts of the model
        return graph, self._with_samples()

    def _tell_shapes(self, shapes: Any, untold: set[str]) -> None:
        for slot in self._slots:
            if slot.name not in shapes or slot.name in untold or not slot.is_unbounded:
                continue
            spans = list(shapes[slot.name])
            if self._state.grows:
                reason = "with room for a stream"
            elif not self._sources or spans == [(axis.low, axis.high) for axis in slot.axes or ()]:
                reason = "like the other inputs"  # whose sizes are in `shapes`, or in the model
            else:
                reason = "as the samples do"
            sizes = ", ".join(str(Axis(*span)) for span in spans)
            self.context.log.info("Input %r takes [%s], %s. For other sizes, set `shapes`.", slot.name, sizes, reason)

    def _shapes(self) -> Any:
        shapes: Any = self.context.config.shapes
        if self._sources and any(slot.is_unbounded for slot in self._slots):
            seen = [run for each in self._all_loaded() for run in each.shapes()]
            shapes = spanned_shapes([slot for slot in self._slots if all(slot.name in run for run in seen)], seen)
        return self._state.with_room(shapes) if self._pairs else shapes

    def _all_loaded(self) -> list[Loaded]:
        """An optional input stays an input if `shapes` or any sample names it. The other samples get its default."""
        self._load(self._sources)
        loaded = list(self._loaded.values())
        named = {*self.context.config.shapes, *(name for each in loaded for run in each.store.shapes for name in run)}
        defaults = {x.name: tensor_value(x.default) for x in self._inputs if x.default is not None and x.name in named}
        for each in loaded:
            each.defaults, each.start = defaults, self._state.start
        return loaded

    def _given(self, has_samples: bool) -> Literal["float", "quantized", "locked"]:
        if self._locked:
            return "locked"
        return "quantized" if is_quantized(self._model, has_samples) else "float"

    def _open(self, calibration: Any) -> dict[str, Source]:
        config = self.context.config
        if calibration is None and self.context.quantizes:
            cure = "Add `calibration: {data: samples.npz}`, or a folder of pictures; or set `precision: float32`."
            raise UserError(
                "int8 needs samples to calibrate on, and there are none", place="calibration.data", cure=cure
            )
        if config.validation.labels and config.validation.data is None:
            cure = "Set `validation.data` to the samples that they describe."
            raise UserError("there are labels, but no validation samples", place="validation.labels", cure=cure)
        given = {"calibration": (calibration, config.calibration.limit), "validation": (config.validation.data, None)}
        return {
            role: open_source(data, f"{role}.data", self._slots, config.image, limit, config.text.tokenizer)
            for role, (data, limit) in given.items()
            if data is not None
        }

    def _load(self, roles: Iterable[str]) -> None:
        for role in roles:
            if role not in self._loaded:
                advise = role == "calibration" and self.context.quantizes
                self._loaded[role] = load_samples(self._sources[role], self._slots, self.context, advise)

    def _with_samples(self) -> Context:
        context, labels = self.context, self.context.config.validation.labels
        calibration, validation = self._loaded.get("calibration"), self._loaded.get("validation")
        if validation:
            context = replace(
                context, held_out=validation.select(), labels=validation.labels(labels) if labels else None
            )
            return replace(context, samples=calibration.select()) if calibration else context
        if calibration:
            samples, held_back = calibration.split()
            return replace(context, samples=samples, held_out=held_back)
        return context

    def _hash_samples(self, role: str) -> str:
        if not (files := self._sources[role].files):
            return self._loaded[role].digest
        if "" in files:
            return hash_file(files[""])
        return cache.digest(*chain.from_iterable(zip(files, in_parallel(hash_file, files.values()))))


def _required(model: Path | None) -> Path:
    if model is None:
        raise UserError("the setting 'model' is missing", place="the config", cure="Add `model: path/to/model.onnx`.")
    return model


def _hash_proto(model: onnx.ModelProto) -> str:
    return hash_bytes(model.SerializeToString(deterministic=True))


def _hash_code(code: Any) -> str | None:
    return hash_file(file) if (file := plugins.file_of(code)) else None


def is_quantized(model: onnx.ModelProto, has_samples: bool = False) -> bool:
    """If only its weights are, samples are taken as the wish to quantize the rest."""
    nodes = all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    marks = QUANTIZED_ACTIVATIONS if has_samples else QUANTIZED_ACTIVATIONS + QUANTIZED_WEIGHTS
    return any(node.op_type.startswith(marks) for node in nodes)
