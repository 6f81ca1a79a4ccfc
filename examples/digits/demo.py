"""Compile the digit classifier as float32 and as int8, then measure both on digits that it has never seen."""

import timeit
from pathlib import Path

import numpy as np

import runtime
from passes import compile_model, load_config

HERE = Path(__file__).parent


def measure(bundle: Path) -> str:
    model = runtime.load(bundle, threads=1)
    inputs = [{"image": image[None]} for image in np.load(HERE / "validation.npz")["image"]]
    answers = [model.run(each)["logits"].argmax() for each in inputs]
    accuracy = np.mean(answers == np.loadtxt(HERE / "labels.txt"))
    seconds = min(timeit.repeat(lambda: [model.run(each) for each in inputs], number=1, repeat=9)) / len(inputs)
    kilobytes = (bundle / "weights.bin").stat().st_size / 1000
    return f"{accuracy:.1%} correct, {seconds * 1e6:5.1f} us a digit, {kilobytes:3.0f} KB of weights"


def main() -> None:
    config = load_config(HERE / "config.yaml")
    for precision in ("float32", "int8"):
        bundle = compile_model(config.model_copy(update={"precision": precision, "output": HERE / "build" / precision}))
        print(f"{precision:>7}: {measure(bundle)}")


if __name__ == "__main__":
    main()
