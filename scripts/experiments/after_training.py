"""Rounding after training (thesis, section 4.3): how far each method moves a network's outputs.

    after_training.py --resnet resnet18/model.safetensors --cifar cifar10.npz
    after_training.py --gpt2 distilgpt2/ --text some.txt

The ResNet has torchvision's or timm's names. Needs PyTorch, and transformers for GPT-2.
"""

from pathlib import Path

import common
import numpy as np
import torch
from safetensors.numpy import load_file
from torch.nn import functional

import drcli
from drcli.networks.levels import LAYOUTS, RANDOM_METHODS

PLAIN_METHODS = ["nearest", "stochastic", "closest", "balanced", "correlated", "default"]
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CONTEXT = 256


def resnet(weights, x):
    def unit(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(unit(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for block in sorted(name[:-13] for name in weights if name.endswith(".conv1.weight")):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        depth = 3 if f"{block}.conv3.weight" in weights else 2
        y = x
        for i in range(1, depth + 1):
            y = unit(y, f"{block}.conv{i}", f"{block}.bn{i}", stride if i == depth - 1 else 1)
            y = y.relu_() if i < depth else y
        if f"{block}.downsample.0.weight" in weights:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu_()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def made_up_resnet():
    random = np.random.default_rng(0)
    shapes = {"conv1": (8, 3, 3, 3), "layer1.0.conv1": (8, 8, 3, 3), "layer1.0.conv2": (8, 8, 3, 3)}
    weights = {"fc.weight": random.normal(size=(10, 8)), "fc.bias": np.zeros(10)}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = random.normal(size=shape) / 8
        for part, value in (("running_mean", 0), ("running_var", 1), ("weight", 1), ("bias", 0)):
            weights[f"{name.replace('conv', 'bn')}.{part}"] = np.full(8, value)
    return {name: tensor.astype(np.float32) for name, tensor in weights.items()}


def image_task(options):
    pixels = common.images(options.cifar, 3072)[2][options.first :][: options.count]
    x = torch.tensor(pixels).reshape(-1, 32, 32, 3) / 255
    x = ((x - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_DEVIATION)).permute(0, 3, 1, 2)
    x = functional.interpolate(x, 32 if options.quick else 224, mode="bilinear")
    weights = load_file(options.resnet) if options.resnet else made_up_resnet()

    def predict(weights):
        return torch.cat([resnet(weights, batch) for batch in x.split(10)])

    return weights, predict, ["conv1.weight", "fc.weight"]


def text_task(options):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(options.gpt2).eval()
    text = " ".join(Path(options.text).read_text(encoding="utf-8").split())
    tokens = AutoTokenizer.from_pretrained(options.gpt2)(text).input_ids
    count = min(options.count, len(tokens) // CONTEXT)
    passages = torch.tensor(tokens[: count * CONTEXT]).reshape(count, 1, CONTEXT)

    def predict(weights):
        model.load_state_dict(weights, strict=False)
        return torch.cat([model(passage).logits[0] for passage in passages])

    return {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}, predict, []


@torch.no_grad()
def main():
    parser = common.parser_for(__doc__, seeds=3)
    for name in ("resnet", "cifar", "gpt2", "text"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--first", type=int, default=0, help="the first test image")
    parser.add_argument("--count", type=int, default=100, help="of images, or passages")
    parser.add_argument("--bits", type=int, nargs="+", default=[4, 5, 6])
    methods = [*PLAIN_METHODS, *(f"dependent/{layout}" for layout in LAYOUTS)]
    parser.add_argument("--methods", nargs="+", default=methods, metavar="METHOD[/LAYOUT]")
    needed = ("gpt2", "text") if parser.parse_args().gpt2 else ("resnet", "cifar")
    options = common.parse(parser, *needed)
    weights, predict, left_float = (text_task if options.gpt2 else image_task)(options)

    def log_chances(weights):
        return predict({name: torch.from_numpy(w) for name, w in weights.items()}).log_softmax(1)

    exact = log_chances(weights)

    def divergence(bits, method, layout, seed):
        method = None if method == "default" else method
        settings = {"method": method, "layout": layout or "filter", "exclude": left_float}
        found = log_chances(drcli.quantize(weights, bits, seed=seed, threads=1, **settings))
        return functional.kl_div(found, exact, reduction="batchmean", log_target=True).item()

    columns = (f"{bits} bits" for bits in options.bits)
    common.heading("KL divergence from the float network", "Method", *columns)
    for method, _, layout in (choice.partition("/") for choice in options.methods):
        seeds = options.seeds if method in RANDOM_METHODS else [0]
        cells = ([divergence(b, method, layout, seed) for seed in seeds] for b in options.bits)
        common.row(f"{method} {layout}".strip(), *map(common.spread, cells))


if __name__ == "__main__":
    main()
