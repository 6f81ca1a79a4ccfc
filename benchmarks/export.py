"""Exports one PyTorch model to ONNX.

    python benchmarks/export.py FAMILY ARCHITECTURE SHAPE FILE      # as in: timm resnet18.a1_in1k 1x3x224x224 r.onnx

It imports nothing of ours, so that it can run in an environment of its own with torch, torchvision, timm,
transformers, ultralytics and onnx.
"""

import os
import sys

import torch
from torch import Tensor, nn

Example = dict[str, Tensor]


class Picked(nn.Module):
    """Keeps some entries of a model's dictionary of results."""

    def __init__(self, model: nn.Module, *keys: str) -> None:
        super().__init__()
        self.model, self.keys = model, keys

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        results = self.model(*inputs)
        return [results[key] for key in self.keys]


def pretrained_transformer(task: str, name: str, *keys: str) -> Picked:
    import transformers

    loader = getattr(transformers, f"AutoModelFor{task}" if task else "AutoModel")
    return Picked(loader.from_pretrained(name, attn_implementation="eager"), *keys)


def untrained(architecture: str, shape: list[int]) -> nn.Module:
    """A torchvision model with random weights whose maps stay near unit size, as a trained one's do."""
    import torchvision

    options = {
        "convnext_tiny": {"layer_scale": 0.2},
        "deeplabv3_mobilenet_v3_large": {"weights_backbone": None},
        "fcn_resnet50": {"weights_backbone": None},
        "googlenet": {"aux_logits": False, "init_weights": False},
        "inception_v3": {"aux_logits": False, "init_weights": False},
        "lraspp_mobilenet_v3_large": {"weights_backbone": None},
    }
    model = torchvision.models.get_model(architecture, **options.get(architecture, {}))
    return Picked(model, "out") if isinstance(normalise(model, shape), dict) else model


def untrained_yolo(architecture: str, shape: list[int]) -> nn.Module:
    """As ultralytics exports it: with the boxes decoded, and no suppression."""
    os.environ["YOLO_OFFLINE"] = "true"
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel(f"{architecture}.yaml", verbose=False)
    normalise(model, shape)
    model.model[-1].export, model.model[-1].format = True, "onnx"
    return model


def normalise(model: nn.Module, shape: list[int]) -> object:
    """Runs one step in training mode, which sets every BatchNorm's statistics."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    # Like photos, the input has both patches and grain.
    patches = nn.functional.interpolate(torch.randn(4, 3, 6, 6), shape[2:], mode="bicubic")
    return model.train()(patches + 0.3 * torch.randn_like(patches))


def super_resolution(factor: int) -> nn.Module:
    """A plain stack of convolutions at the input's size that ends in a pixel shuffle, with random weights."""
    layers: list[nn.Module] = []
    for inputs, size in [(3, 5), (48, 3), (48, 3), (48, 3)]:
        convolution = nn.Conv2d(inputs, 48, size, padding=size // 2)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, nn.PReLU(48)]
    return nn.Sequential(*layers, nn.Conv2d(48, 3 * factor**2, 3, padding=1), nn.PixelShuffle(factor))


def build(family: str, architecture: str, shape: list[int]) -> tuple[nn.Module, Example]:
    picture = {"input": torch.zeros(shape)}
    match family:
        case "timm":
            import timm

            return timm.create_model(architecture, pretrained=True), picture
        case "image-classifier":
            return pretrained_transformer("ImageClassification", architecture, "logits"), picture
        case "encoder":
            whole = pretrained_transformer("", architecture).model
            return Picked(whole.encoder if whole.config.is_encoder_decoder else whole, "last_hidden_state"), picture
        case "detector":
            return pretrained_transformer("ObjectDetection", architecture, "logits", "pred_boxes"), picture
        case "text-classifier":
            mask = torch.ones(shape, dtype=torch.int64)
            mask[:, -1] = 0  # tracing drops a mask that hides nothing
            tokens = {"input_ids": mask * 101, "attention_mask": mask}
            return pretrained_transformer("SequenceClassification", architecture, "logits"), tokens
        case "torchvision":
            return untrained(architecture, shape), picture
        case "yolo":
            return untrained_yolo(architecture, shape), picture
        case "speech-recognizer":
            return pretrained_transformer("CTC", architecture, "logits"), picture
        case "super-resolution":
            return super_resolution(int(architecture)), picture
    raise SystemExit(f"unknown family {family!r}")


def main(family: str, architecture: str, shape: str, file: str) -> None:
    torch.manual_seed(0)
    with torch.no_grad():
        model, example = build(family, architecture, [int(size) for size in shape.split("x")])
    torch.onnx.export(
        model.eval(),
        tuple(example.values()),
        file,
        input_names=list(example),
        output_names={"detector": ["logits", "boxes"], "yolo": ["output0"]}.get(family, ["logits"]),
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
