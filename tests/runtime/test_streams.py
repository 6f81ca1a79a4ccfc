"""Models with state, through the whole compiler, against ONNX Runtime and against passing the state by hand."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnx
import pytest

import runtime
from ir import UserError
from passes import Config, compile_model
from tests.support.decoders import DEPTH, HEADS, SHARED, VOCABULARY, WIDTH, decoder, detector, merged_decoder, prompt
from tests.support.onnx_text import normal, parse, plain_session

PROMPTS = [prompt(32 + seed, seed=seed) for seed in range(12)]


def build(folder, model, samples=None, **settings):
    return compile_model(Config(output=folder, target="host", **settings), model, samples)


def by_hand(run, state, pairs, steps):
    """What a caller without a stream does. An empty batch means that a state has not changed."""
    for inputs in steps:
        outputs = dict(run(inputs | state))
        state = {name: new if len(new := outputs.pop(pairs[name])) else state[name] for name in state}
        yield outputs


def with_onnx_runtime(model):
    session = plain_session(model)
    return lambda inputs: zip((each.name for each in session.get_outputs()), session.run(None, inputs))


def empty_cache(batch=1):
    return {f"past_key_values.0.{kind}": np.zeros((batch, SHARED, 0, DEPTH), np.float32) for kind in ("key", "value")}


def conversation(lengths, batch=1, seed=0):
    return [prompt(length, sum(lengths[:turn]), batch, seed) for turn, length in enumerate(lengths)]


def assert_stream_agrees(source, model, state, steps, tolerance):
    stream = model.stream()
    wanted = by_hand(with_onnx_runtime(source), state, model.state, steps)
    for inputs, own, theirs in zip(steps, by_hand(model.run, state, model.state, steps), wanted, strict=True):
        results = stream.run(inputs)
        assert list(results) == list(own)
        for name, result in results.items():
            assert result.tobytes() == own[name].tobytes()
            assert np.linalg.norm(result - theirs[name]) <= tolerance * np.linalg.norm(theirs[name])


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    """Calibrated on prompts alone, with no settings."""
    with mock.patch("passes.state.thinning.LEAST_VALUES", 0):  # as for a real vocabulary
        return build(tmp_path_factory.mktemp("talker") / "bundle", decoder(), PROMPTS)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    shapes = {"input_ids": ["1..2", "1..8"], "past_key_values.0.key": ["1..2", SHARED, "0..10", DEPTH]}
    folder = tmp_path_factory.mktemp("small") / "bundle"
    return runtime.load(build(folder, decoder(), precision="float32", shapes=shapes), threads=2)


def test_an_int8_decoder_needs_only_prompts(talker):
    model = runtime.load(talker, threads=3)
    assert_stream_agrees(decoder(), model, empty_cache(), conversation([70, 1, 1, 57, 1, 200, 1]), tolerance=0.05)


def test_a_stream_copies_no_cache(talker):
    stream = runtime.load(talker).stream()
    stream.run(prompt(100))
    kernels = [step.kernel for step in stream.profile(prompt(1, 100)) if step.seconds]
    assert "cached attention int16" in kernels
    assert not [kernel for kernel in kernels if kernel.startswith(("copy_rows", "attention"))]


def test_a_cache_grows_in_place_with_a_head_of_keys_for_each_query(tmp_path):
    """And at a price of a decibel at which any other attention would take 8 bits."""
    model = runtime.load(build(tmp_path / "bundle", decoder(HEADS), PROMPTS, quantization={"time_per_db": 0.01}))
    assert "cached attention int16" in [step.kernel for step in model.stream().profile(prompt(3))]
    state = {name: np.zeros((1, HEADS, 0, DEPTH), np.float32) for name in model.state}
    assert_stream_agrees(decoder(HEADS), model, state, conversation([20, 1, 1]), tolerance=0.2)


def test_the_lock_keeps_the_state_and_the_bytes(talker, tmp_path):
    again = runtime.load(compile_model(Config(model=talker / "quantized.onnx", output=tmp_path / "b", target="host")))
    first, second = runtime.load(talker).stream(), again.stream()
    for inputs in conversation([5, 1]):
        assert first.run(inputs)["logits"].tobytes() == second.run(inputs)["logits"].tobytes()
    assert_stream_agrees(onnx.load(talker / "quantized.onnx"), again, empty_cache(), conversation([5, 1]), 0.02)


def test_a_float_decoder_with_a_batch(small):
    assert_stream_agrees(decoder(), small, empty_cache(2), conversation([3, 1, 4, 1], batch=2), tolerance=1e-5)


def test_a_failed_run_keeps_the_state(small):
    steps, stream, twin = conversation([8, 2, 1]), small.stream(), small.stream()
    mistakes = {
        "outside an axis": steps[1] | {"input_ids": np.array([[1, 9999]])},
        "does not fit": prompt(2, 8, batch=2),
        "the size total must be": prompt(2, 3),
        "is not an input": steps[1] | empty_cache(),
    }
    stream.run(steps[0]), twin.run(steps[0])
    for message, inputs in mistakes.items():
        with pytest.raises(runtime.InputError, match=message):
            stream.run(inputs)
    for inputs in steps[1:]:
        assert stream.run(inputs)["logits"].tobytes() == twin.run(inputs)["logits"].tobytes()
    with pytest.raises(runtime.InputError, match="the stream is full"):
        stream.run(prompt(1, 11))
    stream.reset()
    assert stream.run(steps[0])["logits"].tobytes() == small.stream().run(steps[0])["logits"].tobytes()


def test_too_little_room_in_out_keeps_the_state(tmp_path):
    text = """(float[4] x, float[4] state) => (float[m] positive, float[4] stateN) {
        stateN = Add(state, x)  keep = Greater(stateN, zero)  positive = Compress(stateN, keep)
    }"""
    model = runtime.load(build(tmp_path / "bundle", parse(text, zero=np.float32(0)), precision="float32"))
    stream, inputs = model.stream(), {"x": np.float32([1, 2, -1, 3])}
    with pytest.raises(runtime.InputError, match="has 2 elements"):
        stream.run(inputs, out={"positive": np.empty(2, np.float32)})
    assert stream.run(inputs, out={"positive": np.empty(4, np.float32)})["positive"].tolist() == [1, 2, 3]


def test_a_run_with_or_without_the_state_is_told_of_the_other_way(small):
    with pytest.raises(runtime.InputError, match=r"model\.stream\(\) supplies the state"):
        small.run(prompt(2))
    with pytest.raises(runtime.InputError, match="a stream carries the state itself"):
        small.stream().run(prompt(2) | empty_cache())


def test_streams_share_a_model_between_threads(small):
    def talk(seed):
        stream = small.stream()
        return [stream.run(inputs)["logits"].tobytes() for inputs in conversation([1] * 10, seed=seed)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(talk, range(16))) == list(map(talk, range(16)))


def test_keep_last_computes_one_row_of_logits(talker, tmp_path):
    with mock.patch("passes.state.thinning.LEAST_VALUES", 0):
        model = runtime.load(build(tmp_path / "bundle", decoder(), PROMPTS, keep_last={"logits": 1}))
    whole, inputs = runtime.load(talker), prompt(50)
    assert model.stream().run(inputs)["logits"].tobytes() == whole.stream().run(inputs)["logits"][:, -1:].tobytes()
    work = [sum(step.macs for step in each.stream().profile(inputs)) for each in (model, whole)]
    assert work[0] < work[1] / 10
    [verdict] = json.loads((tmp_path / "bundle" / "report.json").read_text())["verdict"]["outputs"]
    assert verdict["positions"] > 12 * 32, "the report judges them all"


@pytest.mark.parametrize("axis", [-1, 2])
def test_keep_last_does_not_cut_the_vocabulary(axis, tmp_path):
    with pytest.raises(UserError, match="holds its classes"):
        build(tmp_path / "bundle", decoder(), PROMPTS, keep_last={"logits": axis})


def test_a_merged_decoder_keeps_both_kinds_of_cache(tmp_path):
    def step(tokens, cached, seed, pick=0):
        flags = {"use_cache_branch": np.array([cached]), "pick": np.array([pick])}
        return {"x": normal(1, tokens, WIDTH, seed=seed), "audio": normal(1, 5, WIDTH, seed=seed), **flags}

    source = merged_decoder()
    model = runtime.load(build(tmp_path / "bundle", source, precision="float32", shapes={"x": [1, "1..4", WIDTH]}))
    state = {name: np.zeros((1, HEADS, 5 if "encoder" in name else 0, DEPTH), np.float32) for name in model.state}
    steps = [step(3, False, 0), step(1, True, 1), step(2, True, 2), step(2, False, 3), step(1, True, 4)]
    assert_stream_agrees(source, model, state, steps, tolerance=1e-5)

    stream, twin = model.stream(), model.stream()
    stream.run(steps[0]), twin.run(steps[0])
    with pytest.raises(runtime.InputError):
        stream.run(step(4, False, 9, pick=7))  # which fails after it has started both caches again
    assert stream.run(steps[1])["y"].tobytes() == twin.run(steps[1])["y"].tobytes()
    assert sum(step.kernel == "cached attention float" for step in stream.profile(steps[2]) if step.seconds) == 2


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    chunks = [{"chunk": normal(1 + seed // 60, 32, seed=seed)} for seed in range(120)]
    return build(tmp_path_factory.mktemp("listener") / "bundle", detector(), chunks)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_fixed_state_starts_as_zeros_and_is_calibrated_as_it_runs(listener, batch):
    steps = [{"chunk": normal(batch, 32, seed=500 + seed)} for seed in range(2)]
    model, state = runtime.load(listener), {"state": np.zeros((2, batch, 32), np.float32)}
    assert_stream_agrees(detector(), model, state, steps, tolerance=0.2)
    steps = [{"chunk": normal(batch, 32, seed=600 + seed)} for seed in range(50)]
    stream = model.stream()
    actual = np.array([stream.run(inputs)["voice"] for inputs in steps])
    wanted = np.array([each["voice"] for each in by_hand(with_onnx_runtime(detector()), state, model.state, steps)])
    assert np.linalg.norm(actual - wanted) < 0.03 * np.linalg.norm(wanted)


PROGRAM = r"""
#include "model.h"
#include <stdio.h>
#include <string.h>

static _Alignas(OCTAVO_ALIGNMENT) uint8_t prepared[MODEL_PREPARED_BYTES], workspace[MODEL_WORKSPACE_BYTES(1)];
static _Alignas(OCTAVO_ALIGNMENT) uint8_t weights[MODEL_WEIGHTS_BYTES], stream[MODEL_STREAM_BYTES];

int main(void)
{
    octavo_model model;
    const octavo_context context = {.workspace = workspace, .workspace_bytes = sizeof workspace};
    float chunk[32], voice;
    model_sizes sizes = {.chunk_0 = 1};
    const model_inputs inputs = {.chunk = chunk};
    const model_outputs outputs = {.voice = &voice};
    if (!fread(weights, sizeof weights, 1, stdin) || model_prepare(&model, weights, sizeof weights, prepared, NULL))
        return 1;
    memset(stream, 0x55, sizeof stream);
    if (model_stream_run(&model, stream, &inputs, &outputs, &sizes, &context)->code != OCTAVO_BAD_MEMORY)
        return 2;
    model_stream_reset(stream);
    while (fread(chunk, sizeof chunk, 1, stdin)) {
        if (model_stream_run(&model, stream, &inputs, &outputs, &sizes, &context))
            return 3;
        fwrite(&voice, sizeof voice, 1, stdout);
    }
}
"""


def test_a_stream_in_c(listener, tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    [library] = listener.glob("libmodel-*")
    command = ["cc", "-Wall", "-Werror", f"-I{listener}", "main.c", library, f"-Wl,-rpath,{listener}"]
    subprocess.run(command, cwd=tmp_path, check=True)
    chunks, stream = normal(5, 1, 32), runtime.load(listener).stream()
    given = (listener / "weights.bin").read_bytes() + chunks.tobytes()
    result = subprocess.run([tmp_path / "a.out"], input=given, capture_output=True, check=True)
    assert result.stdout == b"".join(stream.run({"chunk": chunk})["voice"].tobytes() for chunk in chunks)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"state": {"stat": "stateN"}}, "no input matches 'stat'"),
        ({"state": {"state": "stateM"}}, "there is no output 'stateM'"),
        ({"state": {"stateN": "state"}}, "the input first"),
        ({"state": {"state": "voice"}}, "cannot become input 'state'"),
        ({"state": {"sta*": "stateN"}}, "number of `\\*`"),
        ({"keep_last": {"voices": 1}}, "no output named 'voices'"),
        ({"keep_last": {"voice": 2}}, "has no axis 2"),
        ({"keep_last": {"stateN": 0}}, "is state"),
    ],
)
def test_mistakes_in_the_settings_are_named(settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        build(tmp_path / "bundle", detector(), precision="float32", shapes={"chunk": [1, 32]}, **settings)


def test_state_can_be_turned_off(tmp_path):
    shapes = {"chunk": [1, 32], "state": [2, 1, 32]}
    model = runtime.load(build(tmp_path / "bundle", detector(), precision="float32", shapes=shapes, state={}))
    with pytest.raises(runtime.InputError, match="no state"):
        model.stream()


def test_tied_embeddings_are_stored_once(talker, small):
    assert (talker / "weights.bin").stat().st_size < 1.9 * VOCABULARY * WIDTH
    assert "gather_filters" in [step.kernel for step in small.stream().profile(prompt(3))]
