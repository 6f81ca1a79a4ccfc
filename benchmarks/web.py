"""A `wasm` bundle beside onnxruntime-web in Chromium, on one thread. The engines take turns."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.browser import evaluate

SCRIPT = """
const {tensors, peers, rounds, targets} = SETTINGS;
const ort = await import("./ort/ort.wasm.min.mjs");
const {load, runnableTargets} = await import("./bundle/model.mjs");
ort.env.wasm.numThreads = 1;

const arrays = {float32: Float32Array, int64: BigInt64Array, int32: Int32Array, uint8: Uint8Array};
const inputs = {};
for (const {name, type, dims, file} of tensors)
  inputs[name] = new ort.Tensor(type, new arrays[type](await (await fetch(file)).arrayBuffer()), dims);

const engines = {};
for (const target of (await runnableTargets()).slice(0, targets)) engines[target] = await load({target});
for (const [name, file] of Object.entries(peers)) engines[name] = await ort.InferenceSession.create(file);

// The first runs are not timed: the engine compiles a function well only once it has been busy.
const times = Object.fromEntries(Object.keys(engines).map(name => [name, []]));
for (let round = -2; round < rounds; round++)
  for (const [name, engine] of Object.entries(engines)) {
    const start = performance.now();
    let runs = 0;
    for (; performance.now() - start < 150; runs++) await engine.run(inputs);
    if (round >= 0) times[name].push((performance.now() - start) / runs);
  }
return times;
"""


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.web", description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("sample", type=Path, help="a .npz with one run's inputs")
    parser.add_argument("peers", type=Path, nargs="*", help="the model's forms for onnxruntime-web, as .onnx files")
    parser.add_argument("--ort", type=Path, default=Path("node_modules/onnxruntime-web"), help="from npm")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--targets", type=int, default=1, help="how many of the bundle's to time, from the fastest")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        site, tensors = Path(name), []
        peers = {str(path): f"peer{index}.onnx" for index, path in enumerate(options.peers)}
        for source, link in {options.bundle: "bundle", options.ort / "dist": "ort", **peers}.items():
            (site / link).symlink_to(Path(source).resolve())
        for index, (name, array) in enumerate(np.load(options.sample).items()):
            array.tofile(site / f"{index}.in")
            tensors.append({"name": name, "type": array.dtype.name, "dims": array.shape, "file": f"{index}.in"})
        settings = {"tensors": tensors, "peers": peers, "rounds": options.rounds, "targets": options.targets}
        for engine, times in evaluate(SCRIPT.replace("SETTINGS", json.dumps(settings)), site).items():
            print(f"{np.median(times):9.2f} ms  {engine}")


if __name__ == "__main__":
    main()
