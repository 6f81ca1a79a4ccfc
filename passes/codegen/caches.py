"""Attention over a cache, which a stream keeps in the form that the kernel reads. See kernels/cache.h.

One schedule serves streams and plain runs. A plain run first packs the past that it is given into the workspace, and
it alone computes the outputs that hand the cache back.
"""

from dataclasses import dataclass, replace

from ir import Graph, Node, TensorType
from ir.dims import ceil_div, highest, product
from ir.guards import Guard, when
from ir.ops import CachedAttention
from ir.tensors import BOOL
from passes.codegen.program import CacheInfo, aligned
from passes.codegen.step import Code, Step, Value, lowering

IS_STREAM = "octavo.is_stream"  # a bool that the engine gives the schedule
BLOCK = 64  # tokens, and also floats of a row: the kernels read and write whole blocks of both
MOST_ROWS, SCRATCH_ROWS = 4, 4


def with_stream_flag(graph: Graph) -> tuple[Graph, dict[str, Guard]]:
    """The graph with IS_STREAM, and the guards of the outputs that a stream does without."""
    if not (cached := stream_caches(graph)):
        return graph, {}
    flagged = replace(graph, inputs=(*graph.inputs, IS_STREAM), types={**graph.types, IS_STREAM: TensorType(BOOL, ())})
    return flagged, {graph.state[name]: when(IS_STREAM, False) for name in cached}


def stream_caches(graph: Graph) -> dict[str, CacheInfo]:
    """The state that is kept as caches, by input."""
    caches = {}
    for name in graph.state:
        if readers := _readers(graph, name):
            layout, restarts = Layout.of(graph, readers[0]), any(_restarts(node) for node in readers)
            caches[name] = CacheInfo(layout.total_bytes(graph.types[name]), restarts)
    return caches


@dataclass(frozen=True)
class Layout:
    capacity: int
    has_codes: bool

    @classmethod
    def of(cls, graph: Graph, node: Node) -> "Layout":
        """With room for whatever any reader of the node's cache may add."""
        assert isinstance(node.op, CachedAttention)
        past = graph.types[node.inputs[1]].shape[2]
        ends = [past]
        for reader in _readers(graph, node.inputs[1]):
            ends.append(graph.types[reader.inputs[3]].shape[1] + (0 if _restarts(reader) else past))
        return cls(_whole_blocks(max(map(highest, ends))), node.op.bits == 16)

    def head_bytes(self, past: TensorType) -> int:
        """The scales, the tokens at a depth of whole vectors, and a block that the last token's reads may run into."""
        depth = ceil_div(highest(past.channels), 16) * 16
        return aligned(self.capacity * (4 + depth * (2 if self.has_codes else 4)) + 4 * BLOCK)

    def total_bytes(self, past: TensorType) -> int:
        return highest(product(past.shape[:2])) * self.head_bytes(past)


@lowering(CachedAttention)
def cached_attention(step: Step, node: Node, op: CachedAttention) -> None:
    q, past_k, past_v, k, v, *mask = node.inputs
    layout, state = Layout.of(step.graph, node), list(step.graph.state)
    batches, added, heads, _ = step.type(k).shape

    def cache(past: str, new: str) -> Value:
        kind = step.type(past)
        return {
            "stream": Code(f"f->is_stream ? f->caches + {state.index(past)} : NULL") if past in state else None,
            "temporary": step.temporary(layout.total_bytes(kind)),
            "past": step.at(past),
            "added": step.at(new),
            "depth": kind.channels,
            "head_bytes": layout.head_bytes(kind),
        }

    pair: Value = {
        "keys": cache(past_k, k),
        "values": cache(past_v, v),
        "batches": batches,
        "heads": heads,
        "kept": op.kept,
        "added": added,
        "capacity": layout.capacity,
        "restarts": _restarts(node),
        "has_codes": layout.has_codes,
    }
    depths = [highest(step.type(name).channels) for name in (k, v)]
    row_floats = _whole_blocks(max(layout.capacity, *depths)) + 16  # rows that are 4 KiB apart would evict each other
    masks = step.type(mask[0]).shape if mask else (1,) * 4
    step.link("rows")
    step.reserve_scratch(4 * SCRATCH_ROWS * MOST_ROWS * row_floats)
    step.call("extend_cache", file="cache", work=batches * heads * (op.kept + added) * sum(depths), pair=pair)
    step.call(
        "cached_attention",
        file="cache",
        label="cached attention int16" if layout.has_codes else "cached attention float",
        work=op.macs(step.type(node.output), *step.graph.input_types(node)) // 8,
        pair=pair,
        q=step.at(q),
        mask=step.at(mask[0]) if mask else None,
        target=step.at(node.output),
        queries=step.type(q).shape[1],
        group=step.type(q).shape[2] // heads,
        mask_strides=[0 if size == 1 else product(masks[axis + 1 :]) for axis, size in enumerate(masks)],
        scale=op.scale,
        row_floats=row_floats,
        most_rows=MOST_ROWS,
    )


def _readers(graph: Graph, past: str) -> list[Node]:
    return [x for x in graph.consumers(past) if isinstance(x.op, CachedAttention) and past in x.inputs[1:3]]


def _restarts(node: Node) -> bool:
    assert isinstance(node.op, CachedAttention)
    return node.op.kept == 0


def _whole_blocks(count: int) -> int:
    return max(1, ceil_div(count, BLOCK)) * BLOCK
