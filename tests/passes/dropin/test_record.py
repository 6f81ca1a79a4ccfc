"""`octavo record` and `octavo exec`, on programs that know nothing of them."""

import json
import signal
import sys

import numpy as np
import onnx
import pytest

from ir import UserError
from passes.config.file import load_config
from passes.dropin.bounds import generous_shapes
from tests.support.onnx_text import parse
from tests.support.projects import finish, octavo, spawn, tiny_model

APP = """
import json, os, sys
import runtime  # the program's own
assert "numpy" not in sys.modules and __name__ == "__main__"
import numpy as np
from onnxruntime import InferenceSession

refused, tiny = InferenceSession("det.onnx"), InferenceSession(open("tiny.onnx", "rb").read())
refused.run(None, {"x": [[1, 2], [3, 4]]})
rng = np.random.default_rng(0)
outputs = [tiny.run(None, {"x": np.float32(rng.uniform(-1, 1, (1, 3, 8, int(width))))})[0] for width in sys.argv[1:]]
import runtime
print(json.dumps([runtime.OWNER, *(each[0, :, 0, 0].tolist() for each in outputs)]), flush=True)
os._exit(3)
"""


@pytest.fixture
def app(tmp_path):
    onnx.save(tiny_model((1, 3, 8, "width")), tmp_path / "tiny.onnx")
    onnx.save(parse("(float[2, 2] x) => (float y) { y = Det(x) }"), tmp_path / "det.onnx")
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "main.py").write_text(APP)
    (tmp_path / "app" / "runtime.py").write_text("OWNER = 'app'")
    return tmp_path


def run(folder, *arguments):
    return finish(spawn(*arguments, cwd=folder))


def test_record_and_then_exec(app):
    widths = [8, 9, 10, 12] * 5
    first = run(app, "record", "--no-build", "kept", "app/main.py", *widths)
    [config] = app.glob("kept/model-*/config.yaml")
    assert load_config(config).shapes == {"x": (1, 3, 8, (1, 512))}

    config.write_text(edited := config.read_text() + "target: host\ndisable: [report]\n")
    recorded = run(app, "record", "kept", "app/main.py", *widths, 100, 600)
    assert (first.code, recorded.code) == (3, 3) and "beyond" in edited and config.read_text() == edited
    assert "Det" in recorded.err and "600" in recorded.err and not list(app.glob("kept/*/bundle"))
    max(config.parent.glob("samples/*"), key=lambda path: path.stat().st_size).unlink()
    assert "built. Samples: 21" in run(app, "record", "kept", "app/main.py", *widths).err

    executed = run(app, "exec", "kept", "app/main.py", *widths, 100, 600)
    (owner, *ours), (_, *theirs) = json.loads(executed.out), json.loads(recorded.out)
    assert (executed.code, owner) == (3, "app")
    np.testing.assert_allclose(ours, theirs, atol=0.1)
    assert [a == b for a, b in zip(ours, theirs)] == [False] * 21 + [True]
    unbuilt, beyond = executed.err.splitlines()
    assert "det.onnx runs on ONNX Runtime" in unbuilt and "1..512" in beyond


def test_modules_children_and_signals(app):
    (app / "parent.py").write_text(
        "import os, subprocess, sys\n"
        "subprocess.run([sys.executable, 'app/main.py', sys.argv[2]])\n"
        "os.kill(os.getpid(), 15)\n"
    )
    outcome = run(app, "record", "--no-build", "kept", "-m", "parent", "--help", 11)
    assert outcome.code == 128 + signal.SIGTERM
    assert "seen: [1, 3, 8, 11]" in next(app.glob("kept/model-*/config.yaml")).read_text()


def test_a_server_is_recorded_until_it_is_interrupted(app):
    (app / "server.py").write_text(
        "import time, onnxruntime\n"
        "onnxruntime.InferenceSession('det.onnx').run(None, {'x': [[1, 2], [3, 4]]})\n"
        "print('serving', flush=True)\n"
        "time.sleep(60)\n"
    )
    process = spawn("record", "--no-build", "kept", "server.py", cwd=app)
    assert process.stdout.readline() == "serving\n"
    process.send_signal(signal.SIGINT)
    assert finish(process).code == 128 + signal.SIGINT and list(app.glob("kept/det-*/config.yaml"))


@pytest.mark.parametrize("program", [[sys.executable, "app/main.py"], ["start.sh"]])
def test_a_program_may_be_another_python_or_a_shell_script(app, program):
    (app / "start.sh").write_text(f'#!/bin/sh\nexec "{sys.executable}" app/main.py "$@"\n')
    (app / "start.sh").chmod(0o755)
    assert run(app, "record", "--no-build", "kept", *program, 11).code == 3
    assert list(app.glob("kept/model-*/config.yaml"))


def test_mistakes(app):
    outcome = run(app, "record", "kept", "--no-build", "app/main.py")
    assert outcome.code == 2 and "before the folder" in outcome.err and not (app / "kept").exists()
    (app / "start.sh").write_text("#!/no/such/shell\n")
    (app / "start.sh").chmod(0o755)
    octavo("exec", app, app / "start.sh").refused("cannot start")
    octavo("exec", app / "nowhere", app / "app/main.py").refused("no such folder")
    octavo("record", app / "kept", app / "missing.py").refused("no such script")
    octavo("record", app / "app/main.py", app / "tiny.onnx").refused("folder first")


@pytest.mark.parametrize(
    ("text", "seen", "bounds"),
    [
        ("(float[b, n] x) => (float y) { y = Relu(x) }", [(1, 1), (5, 300)], [(1, 32), (1, 1536)]),
        ("(float[b, c, n] x) => (float y) { y = Relu(x) }", [(2, 20), (3, 3), (0, 0)], [(1, 96), (3, 3), (0, 512)]),
        # At a batch of 4 it would take 3 GB.
        ("(float[b, 16, h, w] x) => (float y) { y = Relu(x) }", [(1, 1), (16, 16), (700, 700), (600, 900)], None),
    ],
)
def test_bounds_are_generous_within_reason(text, seen, bounds):
    shapes = generous_shapes(parse(text), {"x": seen})
    assert shapes == {"x": bounds or [(1, 1), (16, 16), (1, 3072), (1, 4096)]}


def test_bounds_never_give_an_output_another_rank_than_onnx_runtime_does():
    model = parse("(float[b, 5] x) => (float y) { y = Squeeze(x) }")
    for batches in (1, 1), (2, 8):
        assert generous_shapes(model, {"x": [batches, (5, 5)]}) == {"x": [batches, (5, 5)]}
    with pytest.raises(UserError, match="rank differ"):
        generous_shapes(model, {"x": [(1, 8), (5, 5)]})
