"""Writing an ONNX graph as a sequence of calls."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

# The name of a value in the graph, or a constant.
Value = str | ArrayLike


class Graph:
    def __init__(self) -> None:
        # It is filled in place, as onnx's helpers would copy all the weights twice.
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        empty = helper.make_graph([], "pixmill", [], [])
        self._model = helper.make_model(empty, opset_imports=opsets, ir_version=9)
        self._nodes, self._constants = self._model.graph.node, self._model.graph.initializer

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        """Add an operator, `ms.`-prefixed if it is onnxruntime's own, and name its output."""
        return self.ops(kind, *inputs, outputs=1, **attributes)[0]

    def ops(self, kind: str, *inputs: Value, outputs: int, **attributes: Any) -> list[str]:
        names = [f"value{len(self._nodes)}_{index}" for index in range(outputs)]
        domain = "com.microsoft" if kind.startswith("ms.") else ""
        sources = [self._name(value) for value in inputs]
        node = helper.make_node(
            kind.removeprefix("ms."), sources, names, domain=domain, **attributes
        )
        self._nodes.append(node)
        return names

    def int8_matmul(
        self, x: str, weights: ArrayLike, *, scales: ArrayLike, bias: Value = ""
    ) -> str:
        """x (..., in), quantized as it runs, times int8 weights (in, out) with scales (out,)."""
        return self.op("ms.DynamicQuantizeMatMul", x, weights, scales, "", bias)

    def serialize(self, *, inputs: dict[str, NDArray[Any]], output: str) -> bytes:
        """`inputs` are examples, for their shapes and types. The output is float32."""
        described = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(example.dtype), example.shape
            )
            for name, example in inputs.items()
        ]
        return self._serialize(described, [output])

    def serialize_any_shape(self, *, inputs: Mapping[str, int], outputs: list[str]) -> bytes:
        """`inputs` has the `TensorProto` type of each. The outputs are float32."""
        described = [helper.make_tensor_value_info(*one, None) for one in inputs.items()]
        return self._serialize(described, outputs)

    def _serialize(self, inputs: list[Any], outputs: list[str]) -> bytes:
        results = [helper.make_tensor_value_info(one, TensorProto.FLOAT, None) for one in outputs]
        self._model.graph.input.extend(inputs)
        self._model.graph.output.extend(results)
        model: bytes = self._model.SerializeToString()
        return model

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        name = f"constant{len(self._constants)}"
        array = value.numpy() if hasattr(value, "numpy") else value
        self._constants.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
        return name
