"""One build, from a config to a bundle."""

import errno
import gc
import json
import os
import pickle
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx

import runtime
from ir import Graph, UserError, to_text, verify
from ir.onnx.export import save_onnx
from passes import plugins
from passes.bundle.ahead import compiling_ahead
from passes.codegen import compiled_graph
from passes.config.file import load_config
from passes.config.settings import Config
from passes.context import Context
from passes.driver import folder, manifest, snapshots
from passes.driver.manager import Entry, arrange, position
from passes.driver.materials import Materials
from passes.driver.sequence import BUILT_IN, CODEGEN
from passes.driver.snapshots import Snapshot
from passes.support import cache

_CODEGEN_SETTINGS = ("target", "prefix")
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def compile_model(
    config: Config | str | os.PathLike[str],
    model: onnx.ModelProto | None = None,
    samples: Iterable[Any] | None = None,
    *,
    dump_ir: str | os.PathLike[str] | None = None,
    stop_after: str | None = None,
) -> Path:
    """Build the bundle and return its folder. `model` and `samples` take the place of those that the config names.

    A mistake of the user's raises `ir.UserError`. The output is left as it was then, and by a stop before codegen.
    """
    config = config if isinstance(config, Config) else load_config(config)
    entries = passes_of(config)
    if stop_after:
        entries = entries[: position(entries, stop_after, "--stop-after") + 1]
    output = Path(os.path.realpath(config.output))
    with _explaining(output), folder.staging(output) as staged:
        # The user's code may read anything, so no key could tell that its result still holds.
        runs_users_code = config.passes or config.plugins or config.validation.metric
        build = Build(Context(config, staged), entries, Path(dump_ir) if dump_ir else None)
        build.run(model, samples, reuse=not (runs_users_code or dump_ir or stop_after))
        if CODEGEN in entries:
            folder.publish(staged, output)
    cache.trim()
    return config.output


def check(config: Config) -> list[str]:
    """Build again from nothing, and say how the output differs from that."""
    if not (config.output / folder.MANIFEST).is_file():
        raise UserError(
            "there is no bundle to check", place=str(config.output), cure="Build it first, without --check."
        )
    with _explaining(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as fresh, cache.bypassed():
        Build(Context(config, Path(fresh)), passes_of(config)).run(None, None, reuse=False)
        return list(manifest.differences(config.output, Path(fresh)))


def passes_of(config: Config) -> list[Entry]:
    for source in config.plugins:
        plugins.load(source)
    plugins.resolve(config.validation.metric)  # a slip in its name should not wait for calibration
    return arrange(BUILT_IN, config)


@dataclass
class Build:
    """The cache keeps apart what codegen makes and what the other passes make, which suits every target."""

    context: Context
    entries: Sequence[Entry]
    dump: Path | None = None
    portable: Snapshot = field(default_factory=Snapshot)
    native: Snapshot = field(default_factory=Snapshot)

    def run(self, model: onnx.ModelProto | None, samples: Iterable[Any] | None, reuse: bool) -> None:
        config = self.context.config
        is_worth_it = config.precision == "int8" and CODEGEN in self.entries
        with compiling_ahead(self.context.toolchain, config.target, config.prefix) if is_worth_it else nullcontext():
            self._build(Materials(self.context, model, samples), reuse)

    def _build(self, materials: Materials, reuse: bool) -> None:
        config = self.context.config
        self.context = materials.context
        provenance: dict[str, Any] = {
            "sources": materials.hashes(),
            "settings": manifest.settings_of(config),
            "tools": manifest.tool_versions() | {"c": self.context.toolchain.identity(config.target)},
        }
        if reuse:
            self._reuse_or_run(materials, provenance)
        else:
            self._run_passes(materials)
        if CODEGEN in self.entries:
            manifest.complete_manifest(self.context.folder, {"metadata": self.context.metadata, **provenance})

    def _reuse_or_run(self, materials: Materials, provenance: dict[str, Any]) -> None:
        context, fingerprint = self.context, snapshots.compiler_fingerprint()
        settings = {key: value for key, value in provenance["settings"].items() if key not in _CODEGEN_SETTINGS}
        portable_key = cache.digest(
            fingerprint, json.dumps([provenance["sources"], settings, manifest.tool_versions()])
        )
        native_key = cache.digest(fingerprint, json.dumps(provenance))
        graph_key = cache.digest(portable_key, "graph")
        if (saved := cache.fetch(graph_key)) is None or not snapshots.restore(portable_key, context):
            graph = self._run_passes(materials)
            if (materials.hashes(), snapshots.compiler_fingerprint()) != (provenance["sources"], fingerprint):
                return  # a file was edited meanwhile, so the keys may not describe what was read
            if self.portable.store(portable_key, context.folder):
                cache.store(graph_key, pickle.dumps(replace(graph)))
        elif snapshots.restore(native_key, context):
            return context.log.debug("the cache had the whole bundle")
        else:
            self._run(CODEGEN, pickle.loads(saved))
        self.native.store(native_key, context.folder)

    def _run_passes(self, materials: Materials) -> Graph:
        """Returns the graph that the bundle computes."""
        log, start = self.context.log, time.perf_counter()
        with self.portable.recording(self.context):
            graph, self.context = materials.take_graph()
            verify(graph)
        gc.collect()  # the importer leaves cycles, which hold the whole ONNX model
        log.debug("%7.2f s  the model and the samples: %d nodes", time.perf_counter() - start, len(graph.nodes))
        self._dump(graph, 0, "import")
        is_written = False
        for number, entry in enumerate(self.entries, 1):
            if entry.origin and self.context.given == "locked" and not is_written:
                log.warning("the pass %r is left out: a quantized.onnx has been through its passes", entry.name)
            elif entry.applies(self.context):
                result = self._run(entry, graph)
                if not is_written:
                    graph = result
                elif result is not graph and to_text(result) != to_text(graph):
                    log.warning("the pass %r comes after codegen, too late to change the graph", entry.name)
                is_written |= entry is CODEGEN
                self._dump(graph, number, entry.name)
                if self.dump and entry is CODEGEN:
                    (self.dump / f"{number:02}_compiled.txt").write_text(to_text(compiled_graph(graph)), "utf-8")
        return graph

    def _run(self, entry: Entry, graph: Graph) -> Graph:
        with (self.native if entry is CODEGEN else self.portable).recording(self.context):
            graph, self.context = entry.run(graph, self.context)
        return graph

    def _dump(self, graph: Graph, number: int, name: str) -> None:
        if self.dump:
            self.dump.mkdir(parents=True, exist_ok=True)
            (self.dump / f"{number:02}_{name}.txt").write_text(to_text(graph), encoding="utf-8")
            save_onnx(graph, self.dump / f"{number:02}_{name}.onnx")


@contextmanager
def _explaining(place: Path) -> Iterator[None]:
    """What the machine refuses is for the user to mend."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in _FULL_DISK
        cure = "Free some space there, or choose another disk." if is_full else "Choose a folder that you may write to."
        cause = f"a file cannot be written or read: {error.strerror or error}"
        places = [error.filename] if error.filename else dict.fromkeys([str(place), tempfile.gettempdir()])
        raise UserError(cause, place=" or ".join(map(str, places)), cure=cure) from error
    except runtime.LoadError as error:
        cure = "Point TMPDIR at a folder from which programs may run, and check the setting 'compiler'."
        raise UserError(
            f"the library made for calibration does not load: {error}", place=str(place), cure=cure
        ) from None
    except MemoryError:
        cure = "Lower the sizes under `shapes`, or build on a machine with more memory."
        raise UserError("the build ran out of memory", place=str(place), cure=cure) from None
