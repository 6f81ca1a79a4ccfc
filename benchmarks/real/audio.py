"""Silero VAD on speech from espeak-ng amid noise, and Basic Pitch on synthesised music."""

import io
import subprocess
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import signal

from benchmarks.real.ocr import phrase
from benchmarks.real.task import Run, Task, generator_for, marks
from benchmarks.samples import Feed

SPEECH_RATE, FRAME, CONTEXT = 16_000, 512, 64
MUSIC_RATE, CLIP = 22_050, 43_844
VOICES = ("en-us", "en-gb", "en-us+f2", "en-gb+f4", "en-us+m3", "en-gb-scotland")


def utterances(data: Path, split: str) -> Iterator[np.ndarray]:
    """A pause, a phrase and a pause, at any loudness, over noise that is 5 to 40 dB weaker."""
    generator = generator_for(split)
    while True:
        manner = ["-v", generator.choice(VOICES), "-s", generator.integers(130, 200), "-p", generator.integers(30, 70)]
        command = ["espeak-ng", "--stdout", *map(str, manner), phrase(generator, 3, 7)]
        with wave.open(io.BytesIO(subprocess.run(command, check=True, capture_output=True).stdout)) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
            speech = signal.resample_poly(samples, SPEECH_RATE, file.getframerate()) * generator.uniform(0.05, 1)
        sound = np.pad(speech, generator.integers(SPEECH_RATE // 4, SPEECH_RATE, 2))
        noise = signal.lfilter([1], [1, -generator.uniform(0, 0.95)], generator.standard_normal(len(sound)))
        yield (sound + noise / noise.std() * speech.std() * 10 ** (-generator.uniform(5, 40) / 20)).astype(np.float32)


def _find_speech(run: Run, sound: np.ndarray) -> np.ndarray:
    """Frame by frame. Each engine carries its own state forward, so errors can build up."""
    state, spoken = np.zeros((2, 1, 128), np.float32), []
    for start in range(0, len(sound) - FRAME - CONTEXT, FRAME):
        feed = {"input": sound[None, start : start + FRAME + CONTEXT], "state": state, "sr": np.array(SPEECH_RATE)}
        probability, state = run(feed)
        spoken.append(probability.item() > 0.5)
    return np.array(spoken)


def music(data: Path, split: str) -> Iterator[Feed]:
    """Overlapping notes with decaying harmonics, in a new timbre for each clip."""
    generator = generator_for(split)
    time, harmonics = np.arange(CLIP) / MUSIC_RATE, np.arange(1, 7)
    while True:
        sound = generator.normal(0, 10 ** generator.uniform(-4, -2.5), CLIP)
        timbre = generator.uniform(0.3, 1, len(harmonics)) / harmonics ** generator.uniform(0.7, 2)
        for _ in range(generator.integers(3, 10)):
            pitch, age = 440 * 2 ** (generator.integers(-29, 20) / 12), time - generator.uniform(-0.2, 1.7)
            envelope = np.clip(np.minimum(age, generator.uniform(0.2, 1) - age) / 0.01, 0, 1)
            envelope *= generator.uniform(0.04, 0.2) * np.exp(-generator.uniform(0.5, 4) * np.abs(age))
            sound += envelope * (timbre @ np.sin(2 * np.pi * pitch * np.outer(harmonics, age)))
        yield {"serving_default_input_2:0": sound.astype(np.float32)[None, :, None]}


def _find_notes(run: Run, feed: Feed) -> np.ndarray:
    """Which keys begin and which sound in each frame, at Basic Pitch's own thresholds."""
    onsets, notes, _ = run(feed)
    return np.stack([onsets > 0.5, notes > 0.3])


TASKS = [
    Task("silero_vad", utterances, _find_speech, marks, 100, calibration=16),
    Task("basic_pitch", music, _find_notes, marks, 60, calibration=32),
]
