"""Reading ONNX models, and reducing their operators to the core ones."""

from ir.onnx import operators
from ir.onnx.importing import import_model
from ir.onnx.inputs import ModelInput, model_inputs, optional_inputs
from ir.onnx.reading import external_files, read_model, tensor_value
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.usage import Usage
from ir.onnx.values import Value, concat, where
