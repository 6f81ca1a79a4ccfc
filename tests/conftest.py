import os
from pathlib import Path

# Compiled kernels are shared between tests and between runs, but not with the user's own builds.
os.environ.setdefault("OCTAVO_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "octavo"))


def pytest_addoption(parser):
    parser.addoption("--on", metavar="MACHINE", help="run the graphs that tests load on one of tests/machines.py")


def pytest_configure(config):
    if name := config.getoption("--on"):
        import passes.bundle
        import passes.driver.sequence  # first, so that calibration keeps running on the host
        from tests.machines import MACHINES

        machine = MACHINES[name]
        passes.bundle.load_graph = lambda graph, toolchain=None, threads=1, target="": machine.load(graph, threads)
