"""Octavo's intermediate representation, and the API that passes are written against."""

from ir import ops
from ir.builder import Builder, Rule, rewrite
from ir.dims import Dim, Shape
from ir.errors import GraphError, UserError
from ir.graph import Graph, Node, model_name
from ir.interpret import interpret
from ir.recording import showing
from ir.tensors import Array, Range, TensorType
from ir.text import to_text
from ir.verify import verify
