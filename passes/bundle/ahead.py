"""Compiling the kernels that nearly every int8 model needs while it is read and calibrated, which leaves cores idle."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from passes.bundle.project import add_kernels
from passes.bundle.sources import Sources
from passes.bundle.toolchain import Toolchain
from passes.codegen.program import TEMPLATES
from passes.support import cache

USUAL_KERNELS = ("tiles", "gemm", "patches", "packing", "row_passes")  # calibration needs the first ones first


@contextmanager
def compiling_ahead(toolchain: Toolchain, target_names: Sequence[str], prefix: str) -> Iterator[None]:
    """One thread fills the cache meanwhile. Its errors are dropped: the build meets them again if they matter."""
    compiler, targets = toolchain.select(target_names)
    if cache.is_bypassed() or compiler.architecture == "wasm32":  # whose modules each have a compiler of their own
        yield
        return
    sources = Sources()
    for target in targets:
        names = [*USUAL_KERNELS, "paired"] if target.pairs else USUAL_KERNELS
        add_kernels(sources, [TEMPLATES / "kernels" / f"{name}.c" for name in names], target, prefix)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as thread:
        sources.write(folder := Path(name))
        for unit in sources.units:
            thread.submit(compiler.compile, unit, sources, folder, folder)
        try:
            yield
        finally:
            thread.shutdown(cancel_futures=True)
