"""runtime.InferenceSession and replacing_onnxruntime, beside ONNX Runtime itself."""

import dataclasses
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import InferenceSession as ImportedEarlier
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile

import runtime
from passes import Config, compile_model
from runtime.dropin.models import BUNDLE, MODEL, ModelSource
from tests.support.onnx_text import normal, parse

METADATA = {"names": "{0: 'cat', 1: 'größe'}", "character": "a\nb\n"}
FEED = {"x": normal(2, 3), "n": np.int64([1, 2])}
TOO_MANY = {"x": normal(9, 3), "n": np.arange(9)}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """The folder, the model's file and its bundle. The bundle's answers are told by their lack of the weights' 100."""
    root = tmp_path_factory.mktemp("session")
    text = "(float[batch, 3] x, int64[?] n) => (float[batch, 3] y, double[?] z) { y = Add(x, w)  z = Cast<to = 11>(n) }"
    model, other = (parse(text, w=np.full(3, shift, np.float32)) for shift in (100, 0))
    for each in (model, other):
        each.producer_name, each.doc_string, each.domain, each.model_version = "someone", "notes", "org.example", 7
        onnx.helper.set_model_props(each, METADATA)
    onnx.save(model, file := root / "model.onnx")
    source = ModelSource.of(file)
    source.copy_to(source.folder_in(root) / MODEL)
    shapes = {"x": ["1..4", 3], "n": ["1..4"]}
    config = Config(output=source.folder_in(root) / BUNDLE, precision="float32", shapes=shapes)
    return root, file, compile_model(config, other)


def ran_on_octavo(session, feed=FEED):
    return session.run(["y"], feed)[0].max() < 50


def descriptions(session):
    meta = session.get_modelmeta()
    facts = {field.name: getattr(meta, field.name) for field in dataclasses.fields(runtime.session.ModelMetadata)}
    return [(each.name, each.type, each.shape) for each in (*session.get_inputs(), *session.get_outputs())], facts


def test_it_describes_the_model_as_onnx_runtime_does(recording, tmp_path):
    _, file, bundle = recording
    theirs = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    rebuilt = compile_model(Config(model=bundle / "quantized.onnx", output=tmp_path / "again"))
    for ours in map(runtime.InferenceSession, (bundle, rebuilt)):
        assert descriptions(ours) == descriptions(theirs)
        assert ours.get_providers() == theirs.get_providers()
    assert runtime.load(bundle).metadata == METADATA
    stored = onnxruntime.InferenceSession(bundle / "quantized.onnx").get_modelmeta().custom_metadata_map
    assert METADATA.items() <= stored.items()


@pytest.mark.parametrize("names", [None, [], ["z"], ("z", "y")])
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, onnxruntime.OrtValue.ortvalue_from_numpy])
def test_it_runs_as_onnx_runtime_does(recording, names, form):
    bundle = recording[2]
    feed = {name: form(value) for name, value in FEED.items()}
    ours = runtime.InferenceSession(bundle).run(names, feed)
    theirs = onnxruntime.InferenceSession(bundle / "quantized.onnx").run(
        names, FEED if form.__name__[0] == "o" else feed
    )
    assert type(ours) is list
    for actual, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize(
    ("names", "feed", "error"),
    [
        (["w"], FEED, InvalidArgument),
        (None, {"x": FEED["x"]}, ValueError),
        (None, FEED | {"m": FEED["n"]}, InvalidArgument),
        (None, FEED | {"x": np.zeros((2, 3))}, InvalidArgument),
        (None, FEED | {"x": normal(2, 4)}, InvalidArgument),
    ],
)
def test_it_refuses_what_onnx_runtime_does(recording, names, feed, error):
    root, file, bundle = recording
    with pytest.raises(runtime.InputError):
        runtime.InferenceSession(bundle).run(names, feed)
    with runtime.replacing_onnxruntime(root), pytest.raises(error):
        onnxruntime.InferenceSession(file).run(names, feed)


def test_sessions_are_replaced_however_they_are_made(recording):
    root, file, _ = recording

    class Wrapper(ImportedEarlier):
        def run(self, names, feed):
            self.calls = getattr(self, "calls", 0) + 1
            return super().run(names, feed)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with runtime.replacing_onnxruntime(root):
        sessions = [ImportedEarlier(path_or_bytes=file.read_bytes(), sess_options=options), Wrapper(str(file))]
    assert all(isinstance(each, ImportedEarlier) and ran_on_octavo(each) for each in sessions)
    assert sessions[0]._octavo.bundle.model.threads == sessions[1].calls == 1
    assert not ran_on_octavo(ImportedEarlier(file))


def test_what_a_bundle_cannot_do_goes_to_onnx_runtime_with_one_notice(recording, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("runtime.dropin.patching._noticed", set())
    root, file, _ = recording
    with runtime.replacing_onnxruntime(root):
        session, bound = (ImportedEarlier(shutil.copy(file, tmp_path / "temporary.onnx")) for _ in range(2))
    (tmp_path / "temporary.onnx").unlink()
    assert ran_on_octavo(session) and not hasattr(session, "unheard_of") and not capsys.readouterr().err
    assert not ran_on_octavo(session, TOO_MANY) and not ran_on_octavo(session, TOO_MANY)
    assert ran_on_octavo(session)

    binding = bound.io_binding()
    for name, value in FEED.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y")
    bound.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], FEED["x"] + 100)
    [notice] = capsys.readouterr().err.splitlines()
    assert "1..4" in notice and "config.yaml" in notice


def test_weights_from_the_options_run_on_onnx_runtime(recording, tmp_path, capsys, monkeypatch):
    root, file, _ = recording
    weights = onnxruntime.OrtValue.ortvalue_from_numpy(np.full(3, 200, np.float32))
    with runtime.replacing_onnxruntime(root):
        options = onnxruntime.SessionOptions()
        options.add_initializer("w", weights)
        np.testing.assert_array_equal(ImportedEarlier(file, options).run(["y"], FEED)[0], FEED["x"] + 200)
    onnxruntime.SessionOptions().add_initializer("w", weights)  # the method is its own again

    stored, adapter = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter()
    stored.export_adapter(str(tmp_path / "adapter"))
    adapter.Load(str(tmp_path / "adapter"))
    monkeypatch.setattr("runtime.dropin.patching._noticed", set())
    with runtime.replacing_onnxruntime(root):
        session, run_options = ImportedEarlier(file), onnxruntime.RunOptions()
        assert session.run(["y"], FEED, run_options)[0].max() < 50
        run_options.add_active_adapter(adapter)
        np.testing.assert_array_equal(session.run(["y"], FEED, run_options)[0], FEED["x"] + 100)
    assert "LoRA" in capsys.readouterr().err


def test_a_session_says_that_it_needs_a_bundle(recording):
    _, file, _ = recording
    for model in (file, file.read_bytes()):
        with pytest.raises(runtime.LoadError, match="not an ONNX model"):
            runtime.InferenceSession(model)


def test_another_model_stays_on_onnx_runtime(recording, tmp_path, capsys):
    root, file, _ = recording
    changed = onnx.load(file)
    changed.doc_string = "changed"
    with runtime.replacing_onnxruntime(root):
        assert not ran_on_octavo(ImportedEarlier(changed.SerializeToString()))
        with pytest.raises(NoSuchFile):
            ImportedEarlier(tmp_path / "missing.onnx")
    assert "was not recorded" in capsys.readouterr().err


def test_external_weights_are_a_part_of_the_model(tmp_path):
    sources = []
    for name in "ab":
        (tmp_path / name).mkdir()
        model = parse("(float[999] x) => (float[999] y) { y = Add(x, w) }", w=normal(999, seed=ord(name)))
        onnx.save(model, tmp_path / name / "m.onnx", save_as_external_data=True, location="w" * 130)
        sources.append(ModelSource.of(tmp_path / name / "m.onnx"))
    assert sources[0].origin.read_bytes() == sources[1].origin.read_bytes()
    sources[0].copy_to(tmp_path / "copy" / "model.onnx")
    assert ModelSource.of(tmp_path / "copy" / "model.onnx").key == sources[0].key != sources[1].key
