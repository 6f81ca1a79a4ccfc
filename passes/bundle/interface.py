"""A model as its callers see it: the facts that fill the templates in ctemplates/bundle/, and the manifest."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2

from ir import Dim, Graph, TensorType
from ir.dims import Symbol, as_symbol, render, symbols_in
from passes.bundle.names import fields, literal
from passes.bundle.streams import lay_out, state_sizes
from passes.bundle.weights import WeightsFile
from passes.codegen.program import ALIGNMENT, TEMPLATES, Program, StepInfo
from passes.codegen.targets import Target

_C_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}


@dataclass(frozen=True)
class Size:
    symbol: Symbol
    field: str
    given: bool  # by the inputs' shapes; otherwise the run finds it


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    field: str
    kind: TensorType
    summary: str

    @property
    def c_type(self) -> str:
        return _C_TYPES.get(self.kind.dtype.name, f"{self.kind.dtype.name}_t")


class Interface:
    def __init__(self, graph: Graph, programs: Mapping[Target, Program], weights: WeightsFile, prefix: str) -> None:
        self.programs, self.weights, self.prefix = programs, weights, prefix
        symbols = next(iter(programs.values())).symbols
        self._given = set(symbols_in(dim for name in graph.inputs for dim in graph.types[name].shape))
        self._fields = dict(zip(symbols, fields((symbol.name for symbol in symbols), "size")))
        self.sizes = [Size(symbol, field, symbol in self._given) for symbol, field in self._fields.items()]
        self.inputs = self._ports({name: graph.types[name] for name in graph.inputs}, "input")
        self.outputs = self._ports({public: graph.types[name] for public, name in graph.outputs.items()}, "output")
        self.max_rank = max([1, *(port.kind.rank for port in self.inputs + self.outputs)])
        self._state, self.state_sizes = graph.state, state_sizes(graph, self._fields)
        self.states, self.stream_bytes = lay_out(graph, next(iter(programs.values())).caches, self.max_rank)
        # Never zero, so that callers can declare arrays of these sizes.
        self.capacities = {
            "prepared_bytes": max(ALIGNMENT, *(each.prepared_bytes for each in programs.values())),
            "arena_bytes": max(ALIGNMENT, *(each.arena_bytes for each in programs.values())),
            "scratch_bytes": max(each.scratch_bytes for each in programs.values()),
            "max_steps": max(1, *(len(each.steps) for each in programs.values())),
        }

    def render(self, file: str, **more: object) -> str:
        programs = [
            {**vars(program), "target": target, "steps": [_describe(step) for step in program.steps]}
            for target, program in self.programs.items()
        ]
        return _template(file).render(
            prefix=self.prefix,
            PREFIX=self.prefix.upper(),
            programs=programs,
            weights=self.weights,
            sizes=self.sizes,
            inputs=self.inputs,
            outputs=self.outputs,
            max_rank=self.max_rank,
            states=self.states,
            state_sizes=self.state_sizes,
            stream_bytes=self.stream_bytes,
            expression=lambda dim: render(dim, lambda symbol: f"sizes->{self._fields[symbol]}", "dim_"),
            **self.capacities,
            **more,
        )

    def manifest(self) -> dict[str, Any]:
        return {
            "prefix": self.prefix,
            "targets": [target.name for target in self.programs],
            "sizes": [_size_entry(size) for size in self.sizes],
            "inputs": [self._entry(port) for port in self.inputs],
            "outputs": [self._entry(port) for port in self.outputs],
            "capacities": self.capacities,
            **({"state": dict(self._state), "stream_bytes": self.stream_bytes} if self._state else {}),
        }

    def _ports(self, types: Mapping[str, TensorType], noun: str) -> list[Port]:
        def summary(kind: TensorType) -> str:
            return f"{kind.dtype}[{', '.join(render(dim, self._fields.__getitem__) for dim in kind.shape)}]"

        return [
            Port(name, field, kind, summary(kind)) for (name, kind), field in zip(types.items(), fields(types, noun))
        ]

    def _entry(self, port: Port) -> dict[str, Any]:
        return {
            "name": port.name,
            "dtype": port.kind.dtype.name,
            "shape": [_spell(dim) for dim in port.kind.shape],
            "max_bytes": port.kind.max_bytes,
            "counted": not self._given.issuperset(symbols_in(port.kind.shape)),
        }


def _size_entry(size: Size) -> dict[str, Any]:
    return {"name": size.symbol.name, "low": size.symbol.low, "high": size.symbol.high, "given": size.given}


def _spell(dim: Dim) -> int | str:
    if isinstance(dim, int):
        return dim
    symbol = as_symbol(dim)
    return symbol.name if symbol else repr(dim)


def _describe(step: StepInfo) -> dict[str, Any]:
    layer = step.nodes[0] if step.nodes else ""
    fault = step.fault and (f"{step.fault}, in node '{layer}'" if layer else step.fault)
    return {"layer": layer, "kernel": step.kernel, "macs": step.macs, "fault": fault}


@cache
def _template(file: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES / "bundle"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["literal"] = literal
    return environment.get_template(f"{file}.in")
