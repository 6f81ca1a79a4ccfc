"""Importing an operator through the function of other operators that ONNX defines it as."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter
from onnx_graphsurgeon.logger import G_LOGGER

from ir.onnx.registry import canonical
from ir.onnx.site import Site
from ir.onnx.structure import defining_schema, opsets_of
from ir.onnx.values import Value


def expand_function(site: Site, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
    schema: Any = defining_schema(canonical(site.node.domain), site.operator, site.opset)
    if schema is None:
        raise site.error(f"its definition needs {site.operator}, which is not supported")
    if unknown := sorted(attributes.keys() - schema.attributes.keys()):
        raise site.error(f"{site.operator} has no attribute {unknown[0]!r}")
    proto = onnx.FunctionProto.FromString(_body(site, schema, inputs, attributes))
    if not proto.node:
        raise site.error("ONNX does not define it for these inputs and attributes")
    with G_LOGGER.suppress():
        body = OnnxImporter.import_function(proto)
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.type]
    arguments = {**OnnxImporter.import_attributes(defaults, {}, {}, body.opset, body.import_domains), **attributes}
    # A body only computes the optional outputs that the node asks for.
    computed = {tensor.name for node in body.nodes for tensor in node.outputs}
    body.outputs = [tensor if tensor.name in computed else gs.Variable.empty() for tensor in body.outputs]
    scope = replace(site.scope, opsets=opsets_of(proto), arguments=arguments, caller=site.scope.caller or site.node)
    return tuple(scope.run(body, [*inputs, *[None] * (len(body.inputs) - len(inputs))]))


def _body(site: Site, schema: Any, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> bytes:
    def closest(versions: list[int]) -> int:
        return max((each for each in versions if each <= site.opset), default=versions[0])

    if not schema.has_context_dependent_function:
        return schema.get_function_with_opset_version(closest(schema.function_opset_versions))
    names = [[tensor.name for tensor in tensors] for tensors in (site.node.inputs, site.node.outputs)]
    node = onnx.helper.make_node(site.operator, names[0], names[1], domain=site.node.domain)
    tensors = {name: gs.Constant(name, value) for name, value in attributes.items() if isinstance(value, np.ndarray)}
    node.attribute.extend(OnnxExporter.export_attributes(attributes | tensors))
    types = [_type_proto(each).SerializeToString() for each in inputs]
    version = closest(schema.context_dependent_function_opset_versions)
    return schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)


def _type_proto(x: Value | list[Value] | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    if isinstance(x, list):
        return onnx.helper.make_sequence_type_proto(_type_proto(x[0] if x else None))
    shape = [dim if isinstance(dim, int) else None for dim in x.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), shape)
