import os
from pathlib import Path

import pytest

# Compiled kernels are shared between tests and between runs, but not with the user's own builds.
os.environ.setdefault("OCTAVO_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "octavo"))


def pytest_addoption(parser):
    parser.addoption("--on", metavar="MACHINE", help="run the graphs that tests load on one of tests/machines.py")


@pytest.fixture(scope="session", autouse=True)
def portable_targets():
    """In this process `portable` builds only the host's target, in a quarter of the time. Gives the real method."""
    from passes.bundle import Toolchain

    real = Toolchain.portable_targets
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Toolchain, "portable_targets", lambda toolchain: [toolchain.host_target()])
        yield real


@pytest.fixture
def really_portable(portable_targets, monkeypatch):
    monkeypatch.setattr("passes.bundle.Toolchain.portable_targets", portable_targets)


def pytest_configure(config):
    if name := config.getoption("--on"):
        import passes.bundle
        import passes.driver.sequence  # first, so that calibration keeps running on the host
        from tests.machines import MACHINES

        machine = MACHINES[name]
        passes.bundle.load_graph = lambda graph, toolchain=None, threads=1, target="": machine.load(graph, threads)
