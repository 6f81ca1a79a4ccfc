"""A `wasm` bundle through model.mjs, in Node and in Chromium."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import runtime
from benchmarks.browser import evaluate
from ir import Builder, TensorType
from ir.dims import symbol
from ir.graph import SEED
from ir.ops import Gather, NonZero, Quantize, Reduce, Trim
from passes import Config, compile_model
from passes.bundle import Toolchain, load_graph, write_bundle
from passes.bundle.toolchain import HOST_ARCHITECTURE
from passes.codegen.targets import TARGETS
from tests.machines import WASM_TARGETS
from tests.support import tools
from tests.support.decoders import DEPTH, SHARED, decoder, prompt
from tests.support.layers import convolve
from tests.support.projects import ROOT

AWKWARD = '</script> "${x}` */\n\u2028 ключ'
RNG = np.random.default_rng(0)
INPUTS = {"x": RNG.integers(0, 256, (5, 40), np.uint8), AWKWARD: np.int64([2, 0, 1, 1, 2])}
PRELUDE = f"""
const {{load, runnableTargets}} = await import("./model.mjs");
const name = {json.dumps(AWKWARD)};
const inputs = {{
  x: {{data: Uint8Array.from({INPUTS["x"].ravel().tolist()}), dims: [5, 40]}},
  [name]: {{data: BigInt64Array.from({INPUTS[AWKWARD].tolist()}, BigInt), dims: [5]}},
}};
const failure = promise => promise.then(() => "none", String);
"""
RUN_EACH_TARGET = """
const results = {};
for (const target of await runnableTargets()) {
  const outputs = await (await load({target})).run(inputs, {seed: -7n});
  results[target] = Object.entries(outputs).map(([key, {dims, data}]) => [key, dims, [...new Uint8Array(data.buffer)]]);
}
return results;
"""


def mixed_graph():
    """Narrow sums, fused multiply-adds, a symbolic size, a counted one, a fault and a seed."""
    rng, builder, rows = np.random.default_rng(1), Builder(), symbol("rows", 1, 9)
    x = builder.input("x", TensorType("uint8", [rows, 40]))
    ids = builder.input(AWKWARD, TensorType("int64", [rows]))
    hidden = builder.map("Add", convolve(builder, rng, x, 32, run=2), builder.emit(Gather(0), rng.random((3, 32)), ids))
    y = convolve(builder, rng, builder.emit(Quantize(), builder.map("Silu", hidden), 40.0, 20.0), 24, run=1)
    mask = builder.cast(ids, "bool")
    count = builder.reshape(builder.emit(Reduce("sum", 0), builder.cast(mask, "int64")), [])
    where = builder.emit(Trim("found"), builder.emit(NonZero(), mask), count)
    return builder.finish({"y": y, "__proto__": where, "seed": builder.input(SEED, TensorType("int64", []))})


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    tools.require(modules=["ziglang"])
    write_bundle(mixed_graph(), folder := tmp_path_factory.mktemp("web bundle"), Toolchain("zig"), ["wasm"])
    return folder


@pytest.fixture(scope="module")
def expected():
    outputs = load_graph(mixed_graph()).run(INPUTS, seed=-7)
    return [[name, list(array.shape), list(array.tobytes())] for name, array in outputs.items()]


def in_node(script, folder):
    tools.require("node")
    program = f"console.log(JSON.stringify(await (async () => {{ {PRELUDE + script} }})()))"
    done = subprocess.run(["node", "--input-type=module"], input=program.encode(), cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_node_gives_the_bytes_of_the_host(bundle, expected):
    results = in_node(RUN_EACH_TARGET, bundle)
    assert "wasm" in results and all(result == expected for result in results.values())


def test_chromium_runs_relaxed_simd_and_gives_the_bytes_of_the_host(bundle, expected):
    tools.require("chromium")
    results = evaluate((PRELUDE + RUN_EACH_TARGET).replace("</", "<\\/"), bundle)
    assert "wasm" in results and all(result == expected for result in results.values())
    if HOST_ARCHITECTURE == "x86_64" and "avx2" in Toolchain().runnable_targets():
        assert "wasm-avx2" in results


def test_bad_inputs_are_named_and_do_no_harm(bundle):
    changes = {
        "x: undefined": "must be {data, dims} with a Uint8Array",
        "x: {data: new Float32Array(200), dims: [5, 40]}": "'x' is uint8",
        "x: {...inputs.x, dims: [5, 41]}": "has 200 elements",
        "x: {...inputs.x, dims: [200]}": "must be [rows, 40]",
        "x: {data: new Uint8Array(205), dims: [5, 41]}": "must be [rows, 40]",
        "x: {...inputs.x, dims: [10, 20]}": "with rows in 1..9",
        "x: {data: new Uint8Array(40), dims: [1, 40]}": "rows is both 1 and",
        "z: inputs.x": "'z' is not an input",
        "[name]: {data: new BigInt64Array(5).fill(3n), dims: [5]}": "an index is outside",
    }
    script = "const model = await load(), before = await model.run(inputs), said = [];"
    script += "".join(f"said.push(await failure(model.run({{...inputs, {change}}})));" for change in changes)
    script += "const after = await model.run(inputs);"
    script += "return [said, `${before.y.data}` === `${after.y.data}`, before.seed.data[0] !== after.seed.data[0]];"
    said, is_unharmed, seeds_differ = in_node(script, bundle)
    for message, words in zip(said, changes.values(), strict=True):
        assert message.startswith("InputError: ") and words in message
    assert is_unharmed and seeds_differ


@pytest.mark.parametrize(("pattern", "words"), [("weights.bin", "checksum"), ("libmodel-*", "damaged")])
def test_a_damaged_bundle_is_refused(bundle, tmp_path, pattern, words):
    for file in shutil.copytree(bundle, tmp_path / "copy").glob(pattern):
        file.write_bytes(file.read_bytes()[:-1] + b"?")
    message = in_node("return failure(load());", tmp_path / "copy")
    assert message.startswith("LoadError: ") and words in message


def test_the_modules_are_stripped_and_the_weights_make_an_object(bundle, tmp_path):
    assert all(b".debug" not in module.read_bytes() for module in bundle.glob("*.wasm"))
    copy = shutil.copytree(bundle, tmp_path / "copy")
    subprocess.run(
        ["make", f"CC={sys.executable} -m ziglang cc -target wasm32-wasi", "weights.o"], cwd=copy, check=True
    )
    assert (bundle / "weights.bin").read_bytes() in (copy / "weights.o").read_bytes()


TALK = """
const model = await load(), streams = [model.stream(), model.stream()], said = [];
const integers = rows => ({data: BigInt64Array.from(rows[0], BigInt), dims: [1, rows[0].length]});
for (const [turn, step] of STEPS.entries()) {
  if (turn == 2) streams.forEach(stream => stream.reset());
  const feeds = {input_ids: integers(step.input_ids), attention_mask: integers(step.attention_mask)};
  for (const stream of streams) {
    await failure(stream.run({...feeds, input_ids: integers([[9999]])}));
    said.push(Object.values(await stream.run(feeds)).map(({data}) => [...new Uint8Array(data.buffer)]));
  }
}
return said;
"""


def test_streams_carry_their_state_as_on_the_host(tmp_path, monkeypatch):
    tools.require(modules=["ziglang"])
    for target in WASM_TARGETS - {"wasm"}:  # which would only take time here
        monkeypatch.delitem(TARGETS, target)
    shapes = {"input_ids": [1, "1..8"], "past_key_values.0.key": [1, SHARED, "0..10", DEPTH]}
    for target in ("host", "wasm"):
        compile_model(Config(output=tmp_path / target, target=target, precision="float32", shapes=shapes), decoder())
    steps, stream, wanted = [prompt(5), prompt(1, before=5), prompt(2)], runtime.load(tmp_path / "host").stream(), []
    for turn, step in enumerate(steps):
        if turn == 2:
            stream.reset()
        wanted += 2 * [[list(array.tobytes()) for array in stream.run(step).values()]]
    assert in_node(TALK.replace("STEPS", json.dumps(steps, default=np.ndarray.tolist)), tmp_path / "wasm") == wanted


USE_THE_PAGE = """
const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), {src: "index.html"}));
const find = tag => frame.contentDocument.querySelector(tag);
async function answerAfter(old) {
  while (!find("output") || find("output").textContent === old) await new Promise(wake => setTimeout(wake, 20));
  return find("output").textContent;
}
const first = await answerAfter("Loading the model…");
const chosen = new DataTransfer();
chosen.items.add(new File([await (await fetch("chosen.png")).blob()], "chosen.png"));
find("input").files = chosen.files;
find("input").dispatchEvent(new Event("change"));
return [first, await answerAfter(first)];
"""


def test_the_example_page_classifies_pictures(tmp_path):
    tools.require("chromium", modules=["ziglang"])
    for name in ("web", "digits"):
        shutil.copytree(ROOT / "examples" / name, tmp_path / name, ignore=shutil.ignore_patterns("build"))
    compile_model(tmp_path / "web" / "config.yaml")
    labels = np.loadtxt(tmp_path / "digits" / "labels.txt")
    seven = np.load(tmp_path / "digits" / "validation.npz")["image"][labels == 7][0, 0]
    Image.fromarray(np.uint8(255 - 255 * seven)).resize((200, 300)).save(tmp_path / "web" / "chosen.png")
    first, second = evaluate(USE_THE_PAGE, tmp_path / "web")
    assert first.startswith("It is a 3,") and second.startswith("It is a 7,")
