"""Turns the data folder's photos and sentences into models' inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

Feed = dict[str, np.ndarray]


class Source(Protocol):
    def feeds(self, data: Path, split: str) -> Iterator[Feed]:
        """The inputs of the split "calibration" or "validation", in a fixed order."""


@dataclass(frozen=True)
class Photos:
    """Photos as NCHW batches. The defaults are those of an ImageNet classifier."""

    input: str = "input"
    height: int = 224
    width: int = 224
    batch: int = 1
    stretch: bool = False  # otherwise the centre is cropped
    bgr: bool = False
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def feeds(self, data: Path, split: str) -> Iterator[Feed]:
        files = sorted((data / "photos" / split).glob("*.jpg"))
        for start in range(0, len(files) - self.batch + 1, self.batch):
            yield {self.input: np.stack([self._planes(file) for file in files[start : start + self.batch]])}

    def _planes(self, file: Path) -> np.ndarray:
        picture = Image.open(file).convert("RGB")
        if self.stretch:
            picture = picture.resize((self.width, self.height), Image.Resampling.BILINEAR)
        left, top = (picture.width - self.width) // 2, (picture.height - self.height) // 2
        pixels = np.asarray(picture.crop((left, top, left + self.width, top + self.height)), np.float32) / 255
        if self.bgr:
            pixels = pixels[..., ::-1]
        normalised = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.ascontiguousarray(normalised.transpose(2, 0, 1))


@dataclass(frozen=True)
class Sentences:
    """Sentences as BERT tokens, padded to one length or each cut to its own."""

    padded: bool = True
    token_types: bool = False

    def feeds(self, data: Path, split: str) -> Iterator[Feed]:
        arrays = np.load(data / "sst2" / f"{split}.npz")
        for tokens, mask in zip(arrays["input_ids"], arrays["attention_mask"]):
            length = mask.size if self.padded else mask.sum()
            feed = {"input_ids": tokens[:, :length], "attention_mask": mask[:, :length]}
            if self.token_types:
                feed["token_type_ids"] = np.zeros((1, length), np.int64)
            yield feed


@dataclass(frozen=True)
class Paragraphs:
    """Batches of sentences, joined until each row is full."""

    batch: int
    length: int

    def feeds(self, data: Path, split: str) -> Iterator[Feed]:
        arrays = np.load(data / "sst2" / f"{split}.npz")
        tokens = arrays["input_ids"][arrays["attention_mask"] == 1]
        for start in range(0, len(tokens), self.length):
            ids = np.resize(np.roll(tokens, -start), (self.batch, self.length))
            yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


@dataclass(frozen=True)
class Speech:
    """espeak-ng's, with a mean of 0 and a variance of 1, as wav2vec2 takes it."""

    length: int

    def feeds(self, data: Path, split: str) -> Iterator[Feed]:
        from benchmarks.real.audio import utterances

        for sound in utterances(data, split):
            clip = np.resize(sound, (1, self.length))
            yield {"input": (clip - clip.mean()) / clip.std()}


@dataclass(frozen=True)
class Noise:
    """Uniform noise, for timing models whose kind of data the folder lacks."""

    input: str
    shape: tuple[int, ...]
    low: float
    high: float
    dtype: str = "float32"

    def feeds(self, data: Path, split: str) -> Iterator[Feed]:
        generator = np.random.default_rng(list(split.encode()))
        while True:
            yield {self.input: generator.uniform(self.low, self.high, self.shape).astype(self.dtype)}


def photo_labels(data: Path) -> np.ndarray:
    lines = sorted((data / "photos" / "labels.txt").read_text().splitlines())
    return np.array([int(line.split()[1]) for line in lines])


def sentence_labels(data: Path) -> np.ndarray:
    return np.loadtxt(data / "sst2" / "labels.txt", dtype=int)
