"""embed.py MODEL TOKENIZER LINES: sentence embeddings, in padded batches of 8."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from timing import report
from tokenizers import Tokenizer

session, tokenizer = onnxruntime.InferenceSession(sys.argv[1]), Tokenizer.from_file(sys.argv[2]).compile()
lines = Path(sys.argv[3]).read_text(encoding="utf-8").splitlines()


def embed(batch: list[str]) -> list[list[float]]:
    rows = [each.ids for each in tokenizer.encode_batch(batch, padding=None)]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    mask = np.int64(ids != 0)
    [tokens] = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
    sums = (tokens * mask[..., None]).sum(1)
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()


report([session], embed, [lines[start : start + 8] for start in range(0, len(lines), 8)])
