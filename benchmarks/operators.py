"""Single ONNX operators on large tensors, as float32 on one thread, beside ONNX Runtime."""

import argparse
import fnmatch
import tempfile
from pathlib import Path

import numpy as np
import onnx
from tabulate import tabulate

import passes
from benchmarks.engines import load_octavo, load_onnxruntime
from benchmarks.operator_cases import FAMILIES, Case, Input
from benchmarks.parts import race
from ir import Array

OPSET, IR_VERSION = 20, 9
MOST_RATIO = 2
ROUNDS = 3


def model_and_feed(case: Case) -> tuple[onnx.ModelProto, dict[str, Array]]:
    rng, feed, constants, names = np.random.default_rng(0), {}, [], []
    for index, operand in enumerate(case.operands):
        names.append("" if operand is None else f"x{index}")
        if isinstance(operand, Input) and not operand.constant:
            feed[names[-1]] = operand.draw(rng)
        elif operand is not None:
            array = operand.draw(rng) if isinstance(operand, Input) else np.array(operand)
            constants.append(
                onnx.numpy_helper.from_array(array.astype("f") if array.dtype == "d" else array, names[-1])
            )
    results = [f"y{index}" for index in range(case.results)]
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    node = onnx.helper.make_node(case.operator, names, results, **case.attributes)
    graph = onnx.helper.make_graph(
        [node], case.operator, inputs, [*map(onnx.helper.make_empty_tensor_value_info, results)], constants
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    return onnx.shape_inference.infer_shapes(model), feed


def milliseconds(case: Case, seconds: float) -> tuple[float, float]:
    """Octavo's and ONNX Runtime's, once their answers are seen to agree."""
    model, feed = model_and_feed(case)
    with tempfile.TemporaryDirectory() as name:
        onnx.save(model, file := Path(name, "model.onnx"))
        bundle = passes.compile_model(passes.Config(model=file, output=Path(name, "bundle"), precision="float32"))
        runners = {"octavo": load_octavo(bundle, 1), "peer": load_onnxruntime(file, 1)}
    actual, expected = (np.float64(run(feed)) for run in runners.values())
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3, err_msg=str(case))
    times = race(runners, [feed], 1, ROUNDS, seconds)
    return times["octavo"], times["peer"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"operators, or families: {', '.join(FAMILIES)}")
    parser.add_argument("--seconds", type=float, default=0.03, help="the length of each engine's turns")
    options = parser.parse_args()
    rows = []
    for family, cases in FAMILIES.items():
        for case in cases:
            if any(fnmatch.filter([family, case.operator], pattern) for pattern in options.patterns):
                ours, theirs = milliseconds(case, options.seconds)
                rows.append((family, str(case), ours, theirs, ours / theirs))
    print(tabulate(rows, ["family", "case", "Octavo, ms", "ONNX Runtime, ms", "ratio"], "pipe", floatfmt=".2f"))
    return any(ratio > MOST_RATIO for *_, ratio in rows)


if __name__ == "__main__":
    raise SystemExit(main())
