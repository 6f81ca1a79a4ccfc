"""Placing the user's passes among ours, and running them all."""

import inspect
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ir import Graph, GraphError, UserError, verify
from ir.errors import nearest
from passes import plugins
from passes.config.settings import Config, CustomPass
from passes.context import Context, Pass


def always(context: Context) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class Entry:
    """A pass in the sequence."""

    call: Pass
    applies: Callable[[Context], bool] = always
    optional: bool = False
    origin: str = ""  # for a pass of the user's: where it comes from

    @property
    def name(self) -> str:
        """FoldRanges is `fold_ranges`."""
        title = getattr(self.call, "__name__", type(self.call).__name__)
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", title).lower()

    @property
    def summary(self) -> str:
        return self.origin or (inspect.getdoc(self.call) or "").partition("\n")[0]

    def run(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        start = time.perf_counter()
        if self.origin:
            graph = self._run_theirs(graph, context)
        else:
            graph, context = self._run_ours(graph, context)
        context.log.debug("%7.2f s  %s: %d nodes", time.perf_counter() - start, self.name, len(graph.nodes))
        return graph, context

    def _run_ours(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        try:
            returned = self.call(graph, context)
            result, context = returned if isinstance(returned, tuple) else (returned, context)
            if result is not graph:
                verify(result)
        except GraphError as error:
            note = f"This is a fault in Octavo's pass {self.name!r}."
            if self.optional:
                note += f" Until it is mended, `disable: [{self.name}]` leaves it out."
            error.add_note(note)
            raise
        return result, context

    def _run_theirs(self, graph: Graph, context: Context) -> Graph:
        with plugins.blame(f"the pass {self.name!r}", self.origin):
            result: Any = self.call(graph, context)
        try:
            verify(result)
        except (GraphError, AttributeError, TypeError) as error:
            cure = (
                "Return a graph made by `ir.rewrite`, which keeps the invariants. --dump-ir shows what the pass gets."
            )
            raise UserError(f"the pass {self.name!r} broke the graph: {error}", place=self.origin, cure=cure) from None
        return result


def arrange(built_in: Sequence[Entry], config: Config) -> list[Entry]:
    """With the user's passes in their places, and without those that are switched off."""
    entries = list(built_in)
    followers: list[Entry] = []
    for index, custom in enumerate(config.passes):
        origin = (
            str(custom.use) if not callable(custom.use) else getattr(custom.use, "__qualname__", f"passes[{index}]")
        )
        entry = Entry(_instantiate(custom, origin), origin=origin)
        at = position(entries, str(custom.before or custom.after), f"passes: {origin}")
        if custom.after:  # passes that follow the same one keep the order of the config
            at += 1
            while at < len(entries) and entries[at] in followers:
                at += 1
            followers.append(entry)
        entries.insert(at, entry)
    for name in config.disable:
        if not entries[position(entries, name, "disable")].optional:
            cure = f"Choose among {', '.join(each.name for each in entries if each.optional)}."
            raise UserError(f"the pass {name!r} cannot be switched off", place="disable", cure=cure)
    return [entry for entry in entries if not (entry.optional and entry.name in config.disable)]


def position(entries: Sequence[Entry], name: str, place: str) -> int:
    """Of the first pass with this name. A pass of the user's also answers to its class's."""
    for index, entry in enumerate(entries):
        if name == entry.name or (entry.origin and name == type(entry.call).__name__):
            return index
    cure = f"The nearest names are {nearest(name, (entry.name for entry in entries))}; --list-passes shows all."
    raise UserError(f"there is no pass named {name!r}", place=place, cure=cure)


def _instantiate(custom: CustomPass, origin: str) -> Pass:
    made = plugins.resolve(custom.use)
    with plugins.blame("making the pass", origin):
        if isinstance(made, type):
            made = made(**_checked_options(made, custom, origin))
        elif custom.options:
            raise UserError("only a class takes options", place=origin, cure="Make the pass a class, or give it none.")
    try:
        inspect.signature(made).bind("graph", "context")
    except (TypeError, ValueError):
        cure = "Give the class a method `__call__(self, graph, context)` that returns the graph."
        raise UserError("the pass cannot be called with a graph and a context", place=origin, cure=cure) from None
    return made


def _checked_options(kind: type, custom: CustomPass, origin: str) -> dict[str, Any]:
    options, place = dict(custom.options), f"passes: {origin}"
    everything = inspect.signature(kind).parameters.values()
    parameters = {each.name: each for each in everything if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
    for name in options:
        if name not in parameters and all(each.kind != each.VAR_KEYWORD for each in everything):
            cure = f"The nearest are {nearest(name, parameters)}." if parameters else "Give it none."
            raise UserError(f"the pass has no option {name!r}", place=place, cure=cure)
    for name, parameter in parameters.items():
        if name not in options and parameter.default is parameter.empty:
            raise UserError(f"the pass needs the option {name!r}", place=place, cure="Add it under `options`.")
        if name in options and parameter.annotation is not parameter.empty:
            annotation = inspect.signature(kind, eval_str=True).parameters[name].annotation
            adapter: TypeAdapter[Any] = TypeAdapter(list[annotation], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
            try:
                [value] = adapter.validate_python([options[name]])  # in a list, as a dataclass takes no config
            except ValidationError as error:
                cause = f"the option {name!r} cannot be {options[name]!r}: {error.errors()[0]['msg']}"
                raise UserError(
                    cause, place=place, cure="Give it a value of the type that the class declares."
                ) from None
            options[name] = custom.folder / value.expanduser() if isinstance(value, Path) else value
    return options
