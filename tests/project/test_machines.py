"""The tests themselves suit a user's computer, whatever its CPU and tools."""

import sys
from pathlib import Path

import pytest

from ir import Builder, TensorType
from ir.ops import Softmax
from passes.bundle import write_bundle
from passes.codegen.targets import TARGETS
from tests import machines


def test_a_missing_tool_is_a_skip_in_a_users_own_ci(tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("OCTAVO_TESTS_REQUIRE_TOOLS", raising=False)
    with pytest.raises(pytest.skip.Exception, match="it needs clang"):
        machines.MACHINES["clang"].require()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc/cpuinfo")
@pytest.mark.parametrize("target", ["avx-vnni", "avx512-vnni"])
def test_a_target_that_the_cpu_has_is_not_emulated(target, monkeypatch):
    def watched(*arguments):
        used.append(TARGETS[target].flags)
        return write_bundle(*arguments)

    if target.replace("-", "_") not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"it needs a CPU with {target}")
    builder, used = Builder(), []
    x = builder.input("x", TensorType("float32", [4]))
    monkeypatch.setattr(machines, "write_bundle", watched)
    machines.MACHINES[target].load(builder.finish({"y": builder.emit(Softmax(), x)}))
    assert used == [TARGETS[target].flags]
