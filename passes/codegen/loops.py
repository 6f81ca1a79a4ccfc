"""The C text of a stage: loads, statements and stores, in loops over the rows and columns of a block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from ir import Dim
from ir.tensors import BOOL, CODE, FLOAT, WIDE_CODE
from passes.codegen.layout import PANEL

LONGEST_BATCHED = 12  # statements: beside more, the loop itself and the narrowing count for little

# Which of an operand's rows a row of the result meets: see `operand` in stage.h. A BLOCK has only the current rows.
Rows = Enum("Rows", "ONE ALL SOME BLOCK")


def c_type(dtype: np.dtype[Any]) -> str:
    special = {"float16": "uint16_t", "float32": "float", "float64": "double", "bool": "uint8_t"}
    return special.get(dtype.name, f"{dtype.name}_t")


@dataclass(frozen=True)
class Access:
    """How a loop reaches one operand. It is `o[index]` to the loop, and its value is `x{index}`."""

    index: int
    dtype: np.dtype[Any]
    rows: Rows
    by_column: bool
    stored: str = ""  # for a result, the value to write


@dataclass
class Loop:
    vector: bool  # 16 float lanes at a time, or one element of any type
    panel: bool  # the block is at most 16 columns wide, so per-column operands are loaded once
    columns: Dim  # of the whole result, which tell how the last vector ends
    accesses: list[Access] = field(default_factory=list)
    statements: list[str] = field(default_factory=list)  # a last argument `lanes` is the count of those in use

    def definition(self) -> str:
        lines = ["const size_t rows = b->rows, columns = b->columns;", "const float *source = b->source;"]
        lines += ["float *kept = b->kept;", "(void)o, (void)columns, (void)source, (void)kept;"]
        lines += [line for access in self.accesses for line in _pointer(access)]
        lines += self._loads(lambda access: access.rows is Rows.ONE and not access.by_column, "")
        if not self.panel:
            lines += self._over_rows(self._over_columns())
        elif tail := self._tail("columns"):
            lines += [*_block("if (columns == LANES)", self._panel("LANES")), *_block("else", self._panel(tail))]
        else:
            lines += self._panel("LANES")
        return "\n".join(_block("void NAME(const operand *o, const block *b)", lines)) + "\n"

    def _panel(self, lanes: str) -> list[str]:
        hoisted = self._loads(lambda access: access.by_column and access.rows is Rows.ONE, lanes)
        inner = self._loads(lambda access: access.by_column and access.rows is not Rows.ONE, lanes)
        batches = []
        if lanes == "LANES" and self._is_batched:
            one_row = self._row([*inner, *self._body(lanes, batched=True), "source += LANES;"])
            stores = self._batch_stores(lambda x: f"p{x.index} - CODE_BATCH * s{x.index}, s{x.index}")
            batches = self._batch("r + CODE_BATCH <= rows", [*one_row, "r++;"], stores)
        return hoisted + self._over_rows([*inner, *self._body(lanes), "source += LANES;"], batches)

    @property
    def _is_batched(self) -> bool:
        """Whether whole vectors are taken a few at a time, so that their codes are narrowed together."""
        stored = [access.dtype for access in self.accesses if access.stored]
        has_codes_or_keeps = CODE in stored or not stored
        return self.vector and has_codes_or_keeps and len(self.statements) <= LONGEST_BATCHED

    def _batch(self, condition: str, one_vector: list[str], stores: list[str]) -> list[str]:
        held = [f"vf codes{access.index}[CODE_BATCH];" for access in self._stored_codes()]
        vectors = _block("UNROLLED for (size_t k = 0; k < CODE_BATCH; k++)", one_vector)
        return _block(f"while (CODE_BATCH > 1 && {condition})", held + vectors + stores)

    def _batch_stores(self, place: Callable[[Access], str]) -> list[str]:
        return [f"vf_store_code_batch({place(access)}, codes{access.index});" for access in self._stored_codes()]

    def _stored_codes(self) -> list[Access]:
        return [access for access in self.accesses if access.stored and access.dtype == CODE]

    def _over_columns(self) -> list[str]:
        def body(lanes: str, batched: bool = False) -> list[str]:
            return self._loads(lambda access: access.by_column, lanes) + self._body(lanes, batched)

        if not self.vector:
            # A loop of fixed length is one that compilers vectorise by themselves.
            fixed = _block("INDEPENDENT for (size_t k = 0, c = done; k < BATCH; k++, c++)", body(""))
            whole = ["size_t done = 0;", *_block("for (; done + BATCH <= columns; done += BATCH)", fixed)]
            return whole + _block("for (size_t c = done; c < columns; c++)", body(""))
        whole = ["size_t c = 0;"]
        if self._is_batched:
            stores = self._batch_stores(lambda x: f"{self._address(x)} - CODE_BATCH * LANES, LANES")
            whole += self._batch("c + CODE_BATCH * LANES <= columns", [*body("LANES", True), "c += LANES;"], stores)
        whole += _block("for (; c + LANES <= columns; c += LANES)", body("LANES"))
        return whole + (_block("if (c < columns)", body(tail)) if (tail := self._tail("columns - c")) else [])

    def _tail(self, at_run_time: str) -> str:
        """The lanes of the last vector, unless it is whole."""
        lanes = self.columns % PANEL
        return "" if lanes == 0 else str(lanes) if isinstance(lanes, int) else at_run_time

    def _over_rows(self, inner: list[str], batches: Sequence[str] = ()) -> list[str]:
        return ["size_t r = 0;", *batches, *_block("for (; r < rows; r++)", self._row(inner))]

    def _row(self, inner: list[str]) -> list[str]:
        moving = [access for access in self.accesses if access.rows is not Rows.ONE]
        splats = self._loads(lambda access: access.rows is not Rows.ONE and not access.by_column, "")
        advance = [
            f"cursor_advance(&at{x.index}, o + {x.index});" if x.rows is Rows.SOME else f"p{x.index} += s{x.index};"
            for x in moving
        ]
        return splats + inner + advance

    def _body(self, lanes: str, batched: bool = False) -> list[str]:
        statements = [statement.replace("lanes)", f"{lanes})") for statement in self.statements]
        return statements + [self._store(access, lanes, batched) for access in self.accesses if access.stored]

    def _address(self, access: Access) -> str:
        row = f" + at{access.index}.row * s{access.index}" if access.rows is Rows.SOME else ""
        return f"p{access.index}{row}" + " + c" * (access.by_column and not self.panel)

    def _loads(self, wanted: Callable[[Access], bool], lanes: str) -> list[str]:
        return [self._load(access, lanes) for access in self.accesses if not access.stored and wanted(access)]

    def _load(self, access: Access, lanes: str) -> str:
        address = self._address(access)
        if not self.vector:
            return f"const {c_type(access.dtype)} x{access.index} = *({address}){' != 0' * (access.dtype == BOOL)};"
        function = {FLOAT: "vf_load_some", WIDE_CODE: "vf_load_some_wide_codes"}.get(access.dtype, "vf_load_some_codes")
        load = f"{function}({address}, {lanes})"
        value = load if access.by_column else f"vf_splat(*({address}))"
        return f"const vf x{access.index} = {f'vf_to_bool({value})' if access.dtype == BOOL else value};"

    def _store(self, access: Access, lanes: str, batched: bool) -> str:
        address, value = self._address(access), access.stored
        if not self.vector:
            return f"*({address}) = {value};"
        if access.dtype == FLOAT:
            return f"vf_store_some({address}, {value}, {lanes});"
        if access.dtype == np.float16:
            return f"vf_store_some_halves({address}, {value}, {lanes});"
        if access.dtype == WIDE_CODE:
            return f"vf_store_some_wide_codes({address}, {value}, {lanes});"
        if access.dtype == CODE and batched:
            return f"codes{access.index}[k] = {value};"
        codes = value if access.dtype == CODE else f"vf_from_bool({value})"
        return f"vb_store_some({address}, vf_to_codes({codes}), {lanes});"


def _pointer(access: Access) -> list[str]:
    index, element = access.index, "const " * (not access.stored) + c_type(access.dtype)
    start = f"({element} *)o[{index}].data" + f" + b->row * s{index}" * (access.rows is Rows.ALL)
    lines = [f"const size_t s{index} = o[{index}].stride;"] * (access.rows is not Rows.ONE)
    lines += [f"cursor at{index} = cursor_at(o + {index}, b->row);"] * (access.rows is Rows.SOME)
    return [*lines, f"{element} *p{index} = {start}{' + b->column' * access.by_column};"]


def _block(header: str, lines: list[str]) -> list[str]:
    return [f"{header} {{", *(f"    {line}" for line in lines), "}"]
