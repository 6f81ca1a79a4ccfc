"""Tiny models with state, laid out as the usual exporters write them."""

import numpy as np

from tests.support.onnx_text import normal, parse

VOCABULARY, WIDTH, HEADS, SHARED, DEPTH = 512, 64, 4, 2, 16


def _ints(**lists):
    return {name: np.array(values, np.int64) for name, values in lists.items()}


def _weights(seed, rows, columns):
    return normal(rows, columns, seed=seed) / np.float32(np.sqrt(rows))


def _heads(result, source, weights, shape):
    return f"""{result}_flat = MatMul({source}, {weights})  {result}_split = Reshape({result}_flat, {shape})
               {result} = Transpose<perm = [0, 2, 1, 3]>({result}_split) """


def _attend(result, q, k, v, mask=None):
    masked = f"Add({result}_scaled, {mask})" if mask else f"Identity({result}_scaled)"
    return f"""{result}_k = Transpose<perm = [0, 1, 3, 2]>({k})  {result}_scores = MatMul({q}, {result}_k)
        {result}_scaled = Mul({result}_scores, quarter)  {result}_masked = {masked}
        {result}_weights = Softmax({result}_masked)  {result}_heads = MatMul({result}_weights, {v})
        {result}_tokens = Transpose<perm = [0, 2, 1, 3]>({result}_heads)  {result} = Reshape({result}_tokens, flat) """


_COMMON = {
    "quarter": np.float32(0.25),
    **_ints(zero=0, one=1, axis1=[1], axis2=[2], flat=[0, 0, WIDTH], all_heads=[0, 0, HEADS, DEPTH]),
}


def decoder(shared=SHARED):
    """A causal language model of one layer, with so many heads of keys, a padding mask and tied embeddings."""
    cache = f"float[batch, {shared}, past_length, {DEPTH}]"
    repeats = "".join(
        f"""{x}_1 = Unsqueeze("present.0.{name}", axis2)  {x}_2 = Expand({x}_1, twice)
            {x}_3 = Transpose<perm = [0, 3, 1, 2, 4]>({x}_2)  {x}_4 = Reshape({x}_3, all_heads)
            {x}_all = Transpose<perm = [0, 2, 1, 3]>({x}_4) """
        for x, name in (("k", "key"), ("v", "value"))
    )
    if shared == HEADS:
        repeats = 'k_all = Identity("present.0.key")  v_all = Identity("present.0.value")'
    text = f"""(int64[batch, length] input_ids, int64[batch, total] attention_mask,
                {cache} "past_key_values.0.key", {cache} "past_key_values.0.value")
        => (float[batch, length, {VOCABULARY}] logits,
            float[batch, {shared}, total, {DEPTH}] "present.0.key",
            float[batch, {shared}, total, {DEPTH}] "present.0.value") {{
        x = Gather(table, input_ids)
        {_heads("q", "x", "wq", "all_heads")} {_heads("k", "x", "wk", "few")} {_heads("v", "x", "wv", "few")}
        "present.0.key" = Concat<axis = 2>("past_key_values.0.key", k)
        "present.0.value" = Concat<axis = 2>("past_key_values.0.value", v)
        {repeats}
        before = Shape<start = 2, end = 3>("past_key_values.0.key")  first = Squeeze(before)
        after = Shape<start = 2, end = 3>("present.0.key")  end = Squeeze(after)
        keys = Range(zero, end, one)  positions = Range(first, end, one)  queries = Unsqueeze(positions, axis1)
        causal = LessOrEqual(keys, queries)
        flags = Cast<to = 9>(attention_mask)  real = Unsqueeze(flags, axes12)  visible = And(causal, real)
        mask = Where(visible, open, closed)
        {_attend("mixed", "q", "k_all", "v_all", "mask")}
        change = MatMul(mixed, wo)  y = Add(x, change)  logits = MatMul(y, head)
    }}"""
    table = normal(VOCABULARY, WIDTH)
    widths = {"wq": WIDTH, "wk": shared * DEPTH, "wv": shared * DEPTH, "wo": WIDTH}
    weights = {name: _weights(seed, WIDTH, width) for seed, (name, width) in enumerate(widths.items())}
    shapes = _ints(few=[0, 0, shared, DEPTH], twice=[1, 1, HEADS // shared, 1, 1], axes12=[1, 2])
    masks = {"open": np.float32(0), "closed": np.float32(-1e9)}
    return parse(text, table=table, head=table.T.copy(), **weights, **shapes, **masks, **_COMMON)


def prompt(tokens, before=0, batch=1, seed=0):
    """The inputs of `decoder` but for its state, when that holds `before` tokens."""
    ids = np.random.default_rng([seed, tokens, before]).integers(0, VOCABULARY, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones((batch, before + tokens), np.int64)}


def merged_decoder():
    """Self-attention and cross-attention, with a flag that says whether the caches are to be used or started."""
    names = [f"0.{part}.{kind}" for part in ("decoder", "encoder") for kind in ("key", "value")]
    lengths = ["past_length", "past_length", "5", "5"]
    pasts = (f'float[1, {HEADS}, {n}, {DEPTH}] "past_key_values.{name}"' for name, n in zip(names, lengths))
    presents = (f'float[a, {HEADS}, b, {DEPTH}] "present.{name}"' for name in names)

    def branch(p, cached):
        own = "".join(_heads(f"{p}{x}", "x", f"w{x}", "all_heads") for x in "qkv")
        if cached:
            caches = f"""{p}0 = Concat<axis = 2>("past_key_values.{names[0]}", {p}k)
                {p}1 = Concat<axis = 2>("past_key_values.{names[1]}", {p}v)
                {p}2 = Identity(none)  {p}3 = Identity(none)"""
            heard = [f'"past_key_values.{name}"' for name in names[2:]]
        else:
            caches = f"{p}0 = Identity({p}k)  {p}1 = Identity({p}v) "
            caches += _heads(f"{p}2", "audio", "uk", "all_heads") + _heads(f"{p}3", "audio", "uv", "all_heads")
            heard = [f"{p}2", f"{p}3"]
        results = ", ".join(f"float[] {p}{suffix}" for suffix in ("y", 0, 1, 2, 3))
        return f"""{p} () => ({results}) {{ {own} {caches} {_attend(f"{p}self", f"{p}q", f"{p}0", f"{p}1")}
            {_heads(f"{p}ask", f"{p}self", "uq", "all_heads")} {_attend(f"{p}cross", f"{p}ask", *heard)}
            {p}sum = Add({p}self, {p}cross)  {p}picked = Gather<axis = 1>({p}sum, pick)
            {p}y = MatMul({p}picked, wo) }}"""

    text = f"""(float[1, length, {WIDTH}] x, float[1, 5, {WIDTH}] audio, int64[1] pick, {", ".join(pasts)},
                bool[1] use_cache_branch) => (float[1, 1, {WIDTH}] y, {", ".join(presents)}) {{
        y, {", ".join(f'"present.{name}"' for name in names)} =
            If<then_branch = {branch("t", True)}, else_branch = {branch("e", False)}>(use_cache_branch)
    }}"""
    weights = {name: _weights(i, WIDTH, WIDTH) for i, name in enumerate(["wq", "wk", "wv", "wo", "uq", "uk", "uv"])}
    return parse(text, none=np.zeros((0, HEADS, 1, DEPTH), np.float32), **weights, **_COMMON)


def detector():
    """A recurrent cell whose state has a fixed size, as in a voice detector. Its axes have no names."""
    text = """(float[?, 32] chunk, float[2, ?, 32] state) => (float[?, 1] voice, float[2, ?, 32] stateN) {
        h = Gather(state, zero)  a = MatMul(chunk, w)  b = MatMul(h, u)  c = Add(a, b)  next = Tanh(c)
        first = Unsqueeze(next, axis0)  second = Unsqueeze(h, axis0)  stateN = Concat<axis = 0>(first, second)
        older = Gather(state, one)  both = Add(next, older)  voice = MatMul(both, v)
    }"""
    weights = {"w": _weights(0, 32, 32), "u": _weights(1, 32, 32), "v": _weights(2, 32, 1)}
    return parse(text, **weights, **_ints(zero=0, one=1, axis0=[0]))
