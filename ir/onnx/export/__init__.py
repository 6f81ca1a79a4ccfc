"""Writing a graph in standard ONNX operators, with a lock from which the very same graph can be read back."""

from ir.onnx.export import caches, elementwise, layers, movement, recurrent, selection
from ir.onnx.export.lock import has_lock, locked_graph
from ir.onnx.export.model import save_onnx, to_onnx
from ir.onnx.export.writer import Writer, exporter
