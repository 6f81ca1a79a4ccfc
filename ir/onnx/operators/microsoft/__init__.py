"""The operators that ONNX Runtime's optimiser, quantizer and GenAI builder write, in the domain com.microsoft."""

from ir.onnx.operators.microsoft import attention, embedding, fused, grouped_attention, packed_weights, rotary
