"""From a graph to a Program: fuse, choose kernels, plan memory, write C."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

from ir import Graph, GraphError, Node
from ir.bounds import proved_bounds
from ir.dims import highest
from ir.guards import ALWAYS, Guard
from ir.ops import Observe, Stacked
from ir.regions import Block, Loop, Region, blocks, regions
from passes.codegen import emit, memory, placing
from passes.codegen.batches import slice_batches
from passes.codegen.caches import IS_STREAM, stream_caches, with_stream_flag
from passes.codegen.checks import Checker
from passes.codegen.control import copy_bytes, guarded, repeated
from passes.codegen.emit import Base
from passes.codegen.formulas import formulas_header
from passes.codegen.fusion import Group, fuse
from passes.codegen.legalize import legalize, with_plain_nans
from passes.codegen.program import Program
from passes.codegen.row_passes import join_row_passes, lower_row_passes
from passes.codegen.scales import fold_scales
from passes.codegen.step import LOWERINGS, STRIDED, Address, Step
from passes.codegen.targets import Target
from passes.codegen.views import Views


def compiled_graph(graph: Graph, plain_nans: bool = True) -> Graph:
    """After the last rewrites. A build that only the compiler runs can leave the bits of its NaNs to the CPU."""
    graph = fold_scales(graph)
    return slice_batches(legalize(with_plain_nans(graph) if plain_nans else graph))


class Outline:
    """What is the same for every target, and so is worked out once for a graph."""

    def __init__(self, graph: Graph, plain_nans: bool) -> None:
        self.graph, self.wanted = with_stream_flag(compiled_graph(graph, plain_nans))
        self.schedule = regions(self.graph, self.wanted)
        self.views = Views(self.graph, lambda node: type(node.op) in STRIDED, blocks(self.schedule))
        self.bounds = cache(partial(proved_bounds, self.graph))  # which only some graphs need


def lower(graph: Graph, target: Target, plain_nans: bool = True) -> Program:
    return _lower_outline(Outline(graph, plain_nans), target)


class Lowerer:
    """`lower` with a memory: the guard, codegen and the report all lower one graph, for one target or several."""

    def __init__(self) -> None:
        self._outline, self._program = lru_cache(1)(Outline), lru_cache(1)(_lower_outline)

    def __call__(self, graph: Graph, target: Target) -> Program:
        return self._program(self._outline(graph, plain_nans=True), target)

    def forget(self) -> None:
        """Its weights are as large as the model."""
        self._outline.cache_clear()
        self._program.cache_clear()


def _lower_outline(outline: Outline, target: Target) -> Program:
    loops: list[range] = []
    step = Step(outline.graph, target, outline.views, outline.bounds)
    if placing.needs_placing(step.graph):
        step.group = Group([])
        step.call("place")  # whose arguments are known last
    _lower_regions(step, outline.schedule, Checker(step), loops)
    return _assemble(step, _deliver_outputs(step, outline.wanted), loops)


def _lower_regions(step: Step, schedule: Sequence[Region], checker: Checker, loops: list[range]) -> None:
    for region in schedule:
        nodes = region.nodes if isinstance(region, Block) else [region.start]
        step.group = Group(list(nodes[:1]))
        with guarded(step, region.guard), checker.forgetting(region.guard != ALWAYS or isinstance(region, Loop)):
            if isinstance(region, Block):
                _lower_block(step, region, checker)
            else:
                with repeated(step, region, loops):
                    checker.learn(*(node.output for node in region.carried))
                    _lower_regions(step, region.body, checker, loops)
                checker.learn(*(node.output for node in region.stacked))
                _count_all_iterations(step, region, loops[-1])


def _count_all_iterations(step: Step, loop: Loop, body: range) -> None:
    """The profiler adds up a step's times. Where the trip count is known, its work must follow."""
    counts = [node.op.length for node in loop.stacked if isinstance(node.op, Stacked) and not node.op.counted]
    for index in body if counts else ():
        call = step.calls[index]
        step.calls[index] = replace(call, info=replace(call.info, macs=call.info.macs * counts[0]))


def _lower_block(step: Step, block: Block, checker: Checker) -> None:
    # What depends only on sizes known so far is checked first: a view may be written before its Concat's turn.
    for node in block.nodes:
        step.group = Group([node])
        checker.check([node])
    for group in join_row_passes(step.graph, fuse(step.graph, block.nodes)):
        step.group = group
        checker.check(group.members)
        _lower_group(step)
        checker.learn(group.head.output)


def _lower_group(step: Step) -> None:
    head, graph, first = step.group.head, step.graph, len(step.calls)
    if head.output in step.views.free:
        return
    if type(head.op) not in LOWERINGS:
        raise GraphError(f"node {head.name!r} ({head.kind}): the operator has no lowering to C")
    if step.group.followers:
        lower_row_passes(step)
    else:
        LOWERINGS[type(head.op)](step, head, head.op)
    if len(step.calls) > first:
        macs = sum(node.op.macs(graph.types[node.output], *graph.input_types(node)) for node in step.group.members)
        step.calls[-1] = replace(step.calls[-1], info=replace(step.calls[-1].info, macs=macs))


def _deliver_outputs(step: Step, wanted: Mapping[str, Guard]) -> dict[str, int]:
    """The buffers that are the caller's output arrays. An output that is not a whole buffer of its own is copied."""
    graph, direct = step.graph, {}
    for index, (public, name) in enumerate(graph.outputs.items()):
        root, kind = step.views.place(name).root, graph.types[name]
        producer = graph.producer(root)
        if producer and root not in direct and graph.types[root].size == kind.size:
            direct[root] = index
        else:
            step.group = Group([graph.producer(name) or Node(Observe(), (name,), name, name)])
            with guarded(step, wanted.get(public, ALWAYS)):
                copy_bytes(step, step.at(name), Address("output", str(index)), kind.size * kind.dtype.itemsize)
    return direct


def _assemble(step: Step, direct: dict[str, int], loops: Sequence[range]) -> Program:
    graph = step.graph
    bases = {("tensor", name): Base("(uint8_t *)f->inputs[{}]", index) for index, name in enumerate(graph.inputs)}
    bases["tensor", IS_STREAM] = Base("&f->is_stream")
    bases["scratch", ""] = Base("self->scratch")
    bases |= {("output", str(index)): Base("(uint8_t *)f->outputs[{}]", index) for index in range(len(graph.outputs))}
    bases |= {("tensor", root): bases["output", str(index)] for root, index in direct.items()}
    roots = filter(step.views.has_own_memory, graph.types)
    sizes = {("tensor", name): placing.early_size(graph, step.views.room(name)) for name in roots}
    sizes |= {("temporary", name): size for name, size in step.temporaries.items()}
    mentioned = ([(each.region, each.buffer) for each in emit.addresses(call.arguments)] for call in step.calls)
    touched = [[key for key in keys if key in sizes and key not in bases] for keys in mentioned]
    donors = {("tensor", name): [("tensor", x) for x in names] for name, names in step.overwritable.items()}
    lives = memory.lives_of(memory.through_loops(touched, loops), donors)
    if placing.needs_placing(graph):
        step.calls[0], numbers, arena_bytes = placing.placed(step.calls[0], lives, sizes)
        bases |= {key: Base("f->arena + ((const int64_t *)f->arena)[{}]", number) for key, number in numbers.items()}
    else:
        offsets, arena_bytes = memory.plan(lives, {key: highest(size) for key, size in sizes.items()})
        bases |= {key: Base("f->arena + {}", offset) for key, offset in offsets.items()}
    return Program(
        schedule=emit.ScheduleWriter(graph.symbols, bases).source(step),
        variants=emit.variant_units(step),
        formulas=formulas_header(),
        kernels=tuple(step.files),
        weights=step.weights,
        weight_bytes=step.weight_bytes,
        prepared_bytes=step.prepared_bytes,
        arena_bytes=arena_bytes,
        scratch_bytes=step.scratch_bytes,
        symbols=tuple(graph.symbols),
        steps=tuple(call.info for call in step.calls),
        caches=stream_caches(graph),
    )
