"""Rounding after training (thesis, section 4.3): how far each method moves a network's outputs.

    after_training.py --resnet resnet18/model.safetensors --cifar cifar10.npz
    after_training.py --encoder all-MiniLM-L6-v2/ --text some.txt

Each model is quantised by the command, and run in ONNX Runtime with its default options. The ResNet
has torchvision's or timm's names. The encoder's folder holds onnx/model.onnx and tokenizer.json; it
sees only the whole words of its vocabulary. ONNX Runtime's own quantisers need the package onnx_ir.
"""

import json
import logging
import re
import tempfile
from pathlib import Path

import common
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from safetensors.numpy import load_file
from scipy import ndimage, special

from drcli.cli.app import run
from drcli.networks.quantizing import RANDOM_METHODS

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH, WORDS = 10, 30


def resnet(weights):
    """With each batch norm folded into its convolution, as exporters do."""
    nodes, tensors = [], {name: weights[name] for name in ("fc.weight", "fc.bias")}

    def node(operator, *inputs, **settings):
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **settings))
        return nodes[-1].output[0]

    def unit(x, convolution, norm, stride=1):
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, variance, gain, shift = (weights[f"{norm}.{part}"] for part in parts)
        gain = gain / np.sqrt(variance + 1e-5)
        kernel, bias = f"{convolution}.weight", f"{convolution}.bias"
        tensors[kernel] = weights[kernel] * gain[:, None, None, None]
        tensors[bias] = shift - mean * gain
        pads = [weights[kernel].shape[-1] // 2] * 4
        return node("Conv", x, kernel, bias, strides=[stride] * 2, pads=pads)

    x = node("Relu", unit("x", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    suffix = ".conv1.weight"
    for block in sorted(name.removesuffix(suffix) for name in weights if name.endswith(suffix)):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        depth = 3 if f"{block}.conv3.weight" in weights else 2
        y = x
        for i in range(1, depth + 1):
            y = unit(y, f"{block}.conv{i}", f"{block}.bn{i}", stride if i == depth - 1 else 1)
            y = node("Relu", y) if i < depth else y
        if f"{block}.downsample.0.weight" in weights:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = node("Relu", node("Add", x, y))
    x = node("Flatten", node("GlobalAveragePool", x))
    y = node("Gemm", x, "fc.weight", "fc.bias", transB=1)
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [None, 3, None, None])]
    outputs = [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, [None, None])]
    stored = [numpy_helper.from_array(tensor, name) for name, tensor in tensors.items()]
    graph = helper.make_graph(nodes, "resnet", inputs, outputs, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def made_up_weights(widths=(16,), depth=1):
    """Widths of 64, 128, 256 and 512 at a depth of 2 give ResNet-18's shapes, nearly."""
    random, shapes, inputs = np.random.default_rng(0), {"conv1": (widths[0], 3, 3, 3)}, widths[0]
    for stage, width in enumerate(widths, 1):
        for block in range(depth):
            shapes[f"layer{stage}.{block}.conv1"] = (width, inputs, 3, 3)
            shapes[f"layer{stage}.{block}.conv2"] = (width, width, 3, 3)
            if width != inputs:
                shapes[f"layer{stage}.{block}.downsample.0"] = (width, inputs, 1, 1)
            inputs = width
    weights = {"fc.weight": random.normal(size=(10, inputs)), "fc.bias": np.zeros(10)}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        for part, value in (("running_mean", 0), ("running_var", 1), ("weight", 1), ("bias", 0)):
            weights[f"{norm}.{part}"] = np.full(shape[0], value)
    return {name: tensor.astype(np.float32) for name, tensor in weights.items()}


def outputs_of(file, batches):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, settings)
    return np.concatenate([session.run(None, batch)[0] for batch in batches]).astype(np.float64)


def image_task(options, folder):
    pixels = common.images(options.cifar, 3072)[2][: options.count].reshape(-1, 32, 32, 3)
    x = ((pixels / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(0, 3, 1, 2)
    zoom = ndimage.zoom(np.eye(32), (1 if options.quick else 7, 1), order=1)
    x = (zoom @ x @ zoom.T).astype(np.float32)
    model = folder / "resnet.onnx"
    onnx.save(resnet(load_file(options.resnet) if options.resnet else made_up_weights()), model)

    def divergence(exact, found):
        exact, found = special.log_softmax(exact, 1), special.log_softmax(found, 1)
        return (np.exp(exact) * (exact - found)).sum(1).mean()

    batches = [{"x": x[start : start + BATCH]} for start in range(0, len(x), BATCH)]
    return model, batches, divergence, "KL divergence from the float network"


def text_task(options, folder):
    vocabulary = json.loads((options.encoder / "tokenizer.json").read_bytes())["model"]["vocab"]
    words = re.findall(r"\w+|\S", options.text.read_text(encoding="utf-8").lower())
    known = [vocabulary[word] for word in words if word in vocabulary]
    passages = [known[at : at + WORDS] for at in range(0, len(known) - WORDS, WORDS)]
    ends = vocabulary["[CLS]"], vocabulary["[SEP]"]
    ids = np.array([[ends[0], *passage, ends[1]] for passage in passages[: options.count]])
    batches = [
        {
            "input_ids": row,
            "attention_mask": np.ones_like(row),
            "token_type_ids": np.zeros_like(row),
        }
        for row in np.split(ids, range(BATCH, len(ids), BATCH))
    ]

    def distance(exact, found):
        exact, found = exact.mean(1), found.mean(1)
        lengths = np.linalg.norm(exact, axis=1) * np.linalg.norm(found, axis=1)
        return 1 - np.mean((exact * found).sum(1) / lengths)

    return options.encoder / "onnx/model.onnx", batches, distance, "1 - cosine of the embeddings"


def quantize_by_peer(model, output, bits, group_size, variant):
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.WARNING)
    if not group_size:
        assert bits == "8", "without groups, ONNX Runtime's quantiser takes only 8 bits"
        quantization.quantize_dynamic(model, output, ["MatMul"], per_channel=True)
        return
    settings = {"bits": int(bits), "block_size": int(group_size)}
    peer = MatMulNBitsQuantizer(onnx.load(model), is_symmetric=variant == "symmetric", **settings)
    peer.process()
    onnx.save(peer.model.model, output)


def quantize(model, output, level, choice, seed):
    (bits, _, group_size), (method, _, variant) = level.partition("/"), choice.partition("/")
    if method == "onnxruntime":
        quantize_by_peer(model, output, bits, group_size, variant)
        return
    line = ["quantize", model, "-o", output, "--force", "-q", "--threads", 1, "--seed", seed]
    line += ["--bits", bits, *(["--group-size", group_size] if group_size else [])]
    line += [] if method == "default" else ["--method", method]
    line += {"": [], "symmetric": ["--no-zero-points"]}.get(variant, ["--layout", variant])
    if run([str(word) for word in line]):
        raise SystemExit(1)


def main():
    parser = common.parser_for(__doc__, seeds=3)
    for name in ("resnet", "cifar", "encoder", "text"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--count", type=int, default=200, help="of images, or passages")
    parser.add_argument("--levels", nargs="+", default=["8", "4/32"], metavar="BITS[/GROUP]")
    parser.add_argument(
        "--methods",
        nargs="+",
        default=["nearest/symmetric", "nearest", "default"],
        metavar="METHOD[/LAYOUT or /symmetric]",
        help="also default, and onnxruntime for its own quantisers",
    )
    needed = ("encoder", "text") if parser.parse_args().encoder else ("resnet", "cifar")
    options = common.parse(parser, *needed)
    with tempfile.TemporaryDirectory() as folder:
        task = text_task if options.encoder else image_task
        model, batches, score, title = task(options, Path(folder))
        exact, output, sizes = outputs_of(model, batches), Path(folder, "quantized.onnx"), {}

        def measure(level, choice, seed):
            quantize(model, output, level, choice, seed)
            sizes[level] = f"{output.stat().st_size / model.stat().st_size:.3f}"
            return score(exact, outputs_of(output, batches))

        common.heading(title, "Method", *options.levels)
        for choice in options.methods:
            seeds = options.seeds if choice.partition("/")[0] in RANDOM_METHODS else [0]
            cells = ([measure(level, choice, seed) for seed in seeds] for level in options.levels)
            common.row(choice, *map(common.spread, cells))
        common.row("Size of the last, over the float file's", *sizes.values())


if __name__ == "__main__":
    main()
