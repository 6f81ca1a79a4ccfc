"""The models that are measured: where each comes from and what it is fed."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser, version_converter

from benchmarks.fetch import fetch
from benchmarks.samples import Noise, Paragraphs, Photos, Sentences, Source, Speech, photo_labels, sentence_labels


@dataclass(frozen=True)
class Places:
    data: Path  # photos, sentences and FastestDet, as docs/benchmarks.md lays them out
    work: Path  # everything that is made, kept between runs
    torch_python: str  # the interpreter that has PyTorch


Origin = Callable[[Places, Path], object]  # writes the model to the file


@dataclass(frozen=True)
class Model:
    name: str
    origin: Origin
    source: Source
    transformer: bool = False
    calibration: int = 128  # how many samples
    validation: int = 872
    labels: Callable[[Path], np.ndarray] | None = None  # of the validation samples, from the data folder
    timed: int = 1  # how many samples take turns in a timing
    shapes: dict[str, list[int | str]] = field(default_factory=dict)  # Octavo's setting of that name


def exported(family: str, architecture: str, *shape: int) -> Origin:
    arguments = [str(Path(__file__).with_name("export.py")), family, architecture, "x".join(map(str, shape))]
    return lambda places, file: subprocess.run([places.torch_python, "-I", *arguments, file], check=True)


def with_channel_scales(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model in an opset that has scales per channel, which ONNX Runtime's quantizer needs."""
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    return version_converter.convert_version(model, 13) if opset < 13 else model


def published(name: str, *shape: int) -> Origin:
    """A downloaded model. A shape is written into its inputs, so that every engine can specialise to it."""

    def write(places: Places, file: Path) -> None:
        model = onnx.load(fetch(name, places.work / "downloads"))
        for each in model.graph.input:
            for dimension, size in zip(each.type.tensor_type.shape.dim, shape):
                dimension.dim_value = size
        for output in model.graph.output:
            for dimension in output.type.tensor_type.shape.dim:
                dimension.Clear()
        del model.graph.value_info[:]
        onnx.save(with_channel_scales(model), file)

    return write


def fastest_det(places: Places, file: Path) -> None:
    onnx.save(with_channel_scales(onnx.load(places.data / "FastestDet.onnx")), file)


def one_small_layer(places: Places, file: Path) -> None:
    """So little work that a call's own cost is what gets timed."""
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> tiny (float[1,16] input) => (float[1,8] y) { y = MatMul(input, w) }'
    )
    weights = np.random.default_rng(0).normal(size=(16, 8)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, file)


def classifier(name: str, weights: str) -> Model:
    return Model(name, exported("timm", weights, 1, 3, 224, 224), Photos(), labels=photo_labels)


def for_timing(name: str, origin: Origin, source: Source, *, transformer: bool = False) -> Model:
    return Model(name, origin, source, transformer, calibration=8, validation=8)


def pictured(
    name: str,
    family: str,
    architecture: str,
    height: int = 224,
    width: int = 224,
    batch: int = 1,
    transformer: bool = False,
) -> Model:
    origin = exported(family, architecture, batch, 3, height, width)
    photos = Photos(height=height, width=width, batch=batch, stretch=True)
    return for_timing(name, origin, photos, transformer=transformer)


def ocr(name: str, height: int, width: int) -> Model:
    photos = Photos("x", height, width, stretch=True, bgr=True, mean=(0.5,), std=(0.5,))
    return for_timing(name, published(name, 1, 3, height, width), photos)


ZOO = [
    classifier("resnet18", "resnet18.a1_in1k"),
    classifier("resnet50", "resnet50.a1_in1k"),
    classifier("mobilenetv2", "mobilenetv2_100.ra_in1k"),
    classifier("mobilenetv3", "mobilenetv3_large_100.ra_in1k"),
    classifier("efficientnet_b0", "efficientnet_b0.ra_in1k"),
    Model(
        "vit",
        exported("image-classifier", "google/vit-base-patch16-224", 1, 3, 224, 224),
        Photos(mean=(0.5,), std=(0.5,)),
        transformer=True,
        calibration=64,
        validation=200,
        labels=photo_labels,
    ),
    Model(
        "distilbert",
        exported("text-classifier", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", 1, 64),
        Sentences(),
        transformer=True,
        labels=sentence_labels,
    ),
]

# Other kinds and sizes. Those from torchvision and ultralytics have random weights, so only their times count.
WIDER = [
    pictured("squeezenet", "torchvision", "squeezenet1_1", 227, 227),
    pictured("shufflenet", "torchvision", "shufflenet_v2_x1_0"),
    pictured("googlenet", "torchvision", "googlenet"),
    pictured("densenet121", "torchvision", "densenet121"),
    pictured("regnet_y_800mf", "torchvision", "regnet_y_800mf"),
    pictured("convnext_tiny", "torchvision", "convnext_tiny"),
    pictured("mnasnet_odd", "torchvision", "mnasnet1_0", 193, 251),
    pictured("resnet34_batch8", "torchvision", "resnet34", 160, 160, batch=8),
    pictured("segmentation", "torchvision", "lraspp_mobilenet_v3_large", 321, 321),
    pictured("super_resolution", "super-resolution", "3", 135, 181),
    pictured("vgg11", "torchvision", "vgg11_bn"),
    pictured("resnext50", "torchvision", "resnext50_32x4d"),
    pictured("inception_v3", "torchvision", "inception_v3", 299, 299),
    pictured("efficientnet_v2_s", "torchvision", "efficientnet_v2_s", 300, 300),
    pictured("swin_t", "torchvision", "swin_t", transformer=True),
    pictured("dinov2", "encoder", "facebook/dinov2-small", transformer=True),
    for_timing(
        "whisper",
        exported("encoder", "openai/whisper-tiny", 1, 80, 3000),
        Noise("input", (1, 80, 3000), -1, 1),
        transformer=True,
    ),
    ocr("ocr_detection", 480, 640),
    ocr("ocr_direction", 48, 192),
    ocr("ocr_recognition", 48, 320),
    for_timing("magika", published("magika", 1, 2048), Noise("bytes", (1, 2048), 0, 256, "int32")),
    for_timing(
        "basic_pitch",
        published("basic_pitch", 1, 43844, 1),
        Noise("serving_default_input_2:0", (1, 43844, 1), -0.5, 0.5),
    ),
    for_timing("fastestdet", fastest_det, Photos("input.1", 352, 352, stretch=True, bgr=True, mean=(0,), std=(1,))),
    pictured("detr", "detector", "facebook/detr-resnet-50", 512, 512, transformer=True),
    Model(
        "minilm",
        published("minilm"),
        Sentences(padded=False, token_types=True),
        transformer=True,
        calibration=32,
        validation=32,
        timed=16,
        shapes={name: [1, "1..64"] for name in ("input_ids", "attention_mask", "token_type_ids")},
    ),
    for_timing("minilm_batch", published("minilm", 32, 128), Paragraphs(32, 128), transformer=True),
    pictured("yolo11n", "yolo", "yolo11n", 640, 640),
    pictured("deeplabv3", "torchvision", "deeplabv3_mobilenet_v3_large", 512, 512),
    for_timing(
        "wav2vec2",
        exported("speech-recognizer", "facebook/wav2vec2-base-960h", 1, 48000),
        Speech(48000),
        transformer=True,
    ),
    pictured("alexnet", "torchvision", "alexnet"),
    pictured("maxvit_t", "torchvision", "maxvit_t", transformer=True),
    pictured("fcn_resnet50", "torchvision", "fcn_resnet50", 256, 256),
    pictured("yolov9t", "yolo", "yolov9t", 416, 416),
    for_timing(
        "mpnet",
        exported("text-classifier", "sentence-transformers/all-mpnet-base-v2", 1, 64),
        Sentences(),
        transformer=True,
    ),
]

# These were chosen after all tuning, and no code was changed for them.
FRESH = [
    pictured("wide_resnet50", "torchvision", "wide_resnet50_2"),
    pictured("regnet_x_1_6gf", "torchvision", "regnet_x_1_6gf"),
    pictured("swin_v2_t", "torchvision", "swin_v2_t", 256, 256, transformer=True),
    pictured("yolov8s", "yolo", "yolov8s", 480, 640),
    for_timing("roberta", exported("text-classifier", "FacebookAI/roberta-base", 1, 64), Sentences(), transformer=True),
]

TINY = for_timing("tiny", one_small_layer, Noise("input", (1, 16), -1, 1))

SELECTIONS = {"zoo": ZOO, "cnns": ZOO[:5], "wider": WIDER, "fresh": FRESH}
SELECTIONS |= {model.name: [model] for model in (*ZOO, *WIDER, *FRESH, TINY)}
