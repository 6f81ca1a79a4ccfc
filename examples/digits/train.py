"""Train the digit classifier, and write it here with its samples. Needs torch, onnx and scikit-learn."""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
VALIDATION, CALIBRATION, EPOCHS, BATCH = 450, 128, 20, 64


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    layers = [block(1, 16), block(16, 32), nn.MaxPool2d(2), block(32, 48), nn.Flatten(), nn.Linear(48 * 4 * 4, 10)]
    network = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(network.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return network.eval()


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.images[order, None] / 16).astype(np.float32), digits.target[order]
    network = train(torch.from_numpy(images[VALIDATION:]), torch.from_numpy(labels[VALIDATION:]))
    names = {"input_names": ["image"], "output_names": ["logits"]}
    batch = {"image": {0: "batch"}, "logits": {0: "batch"}}
    torch.onnx.export(network, torch.zeros(1, 1, 8, 8), HERE / "digits.onnx", dynamic_axes=batch, dynamo=False, **names)
    np.savez_compressed(HERE / "calibration.npz", image=images[VALIDATION : VALIDATION + CALIBRATION])
    np.savez_compressed(HERE / "validation.npz", image=images[:VALIDATION])
    np.savetxt(HERE / "labels.txt", labels[:VALIDATION], fmt="%d")


if __name__ == "__main__":
    main()
