"""Write tiny.onnx: two convolutions and a linear layer, with random weights."""

from pathlib import Path

import numpy as np
import onnx

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
tiny (float[N, 3, 16, 16] images) => (float[N, 10] scores) {
    a = Conv(images, conv1)
    b = Relu(a)
    c = Conv(b, conv2)
    d = Relu(c)
    e = ReduceMean<axes = [2, 3], keepdims = 0>(d)
    scores = Gemm<transB = 1>(e, fc)
}
"""
SHAPES = {"conv1": (32, 3, 3, 3), "conv2": (32, 32, 3, 3), "fc": (10, 32)}

model, random = onnx.parser.parse_model(GRAPH), np.random.default_rng(0)
for name, shape in SHAPES.items():
    weights = random.normal(scale=0.1, size=shape).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
onnx.save(model, Path(__file__).with_name("tiny.onnx"))
