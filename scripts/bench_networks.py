"""Time quantising beside safetensors and onnx, and sign updates beside gradient steps.

Without --model, --onnx or --data, a made-up input of the size of distilgpt2, ResNet-18 or MNIST
stands in.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from benching import paragraph, parser_for, race, region, show, table
from safetensors.numpy import save_file

import drcli

PEER = "import sys, safetensors.numpy as s; s.save_file(s.load_file(sys.argv[1]), sys.argv[2])"
ONNX_PEER = "import sys, onnx; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])"
UPDATES = ("gradient", "sign", "stochastic-sign", "dependent-sign")
BATCHES = (128, 512, 2048)
EPOCHS = 3


def made_up_model(path, width):
    shapes = {"wte.weight": (65 * width, width)}
    for block in range(6):
        for name, (rows, cols) in {"c_attn": (1, 3), "c_fc": (1, 4), "c_proj": (5, 1)}.items():
            shapes[f"h.{block}.{name}.weight"] = (rows * width, cols * width)
    random = np.random.default_rng(0)
    save_file({name: random.standard_normal(s, np.float32) for name, s in shapes.items()}, path)
    return path


def process(output, *arguments):
    output.unlink(missing_ok=True)
    subprocess.run([sys.executable, *arguments], check=True)


def made_up_resnet(path, widths):
    sys.path.append(str(Path(__file__).parent / "experiments"))
    import onnx
    from after_training import made_up_weights, resnet

    onnx.save(resnet(made_up_weights(widths, depth=2)), path)
    return path


def quantizing_onnx(options, folder):
    widths = (8,) if options.quick else (64, 128, 256, 512)
    models = options.onnx or [made_up_resnet(folder / "made-up-resnet18.onnx", widths)]
    output = folder / "out.onnx"

    def row(model):
        command = partial(process, output, "-m", "drcli", "quantize", model, "-o", output, "-q")
        peer, *ours = race(
            partial(process, output, "-c", ONNX_PEER, model, output),
            command,
            partial(command, "--bits", "4", "--group-size", "32"),
            quick=options.quick,
        )
        size = f"{show(model.stat().st_size / 1e6)} MB"
        return [model.stem, size, f"{show(peer, 2)} s", *(seconds / peer for seconds in ours)]

    with region("quantize-onnx"):
        paragraph("Whole processes, as multiples of loading and saving the file with `onnx`:")
        table(["Model", "Size", "`onnx`", "8 bits", "4 bits in groups of 32"], map(row, models))


def quantizing(options, folder):
    model = options.model or made_up_model(folder / "in.safetensors", 16 if options.quick else 768)
    output = folder / "out.safetensors"

    command = ("-m", "drcli", "quantize", model, "-o", output, "-q", "--seed", "0")
    peer, usual, dependent = race(
        partial(process, output, "-c", PEER, model, output),
        partial(process, output, *command),
        partial(process, output, *command, "--method", "dependent"),
        quick=options.quick,
    )
    with region("quantize"):
        paragraph(
            f"As a whole process, loading and saving a {'trained' if options.model else 'made-up'} "
            f"model of {show(model.stat().st_size / 1e6)} MB with safetensors takes {show(peer, 2)}"
            f" s. `quantize` takes {show(usual / peer)} times that by default, and "
            f"{show(dependent / peer)} times with `--method dependent`."
        )


def training(options):
    if options.data:
        with np.load(options.data / "mnist.npz") as data:
            x, y = data["X_train"], data["y_train"]
    else:
        shape = (600, 16) if options.quick else (60_000, 784)
        x = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        y = x[:, :10].argmax(1)

    def epoch(update, batch):
        history = drcli.sgd(
            x, y, update=update, batch=batch, epochs=EPOCHS, l2=0, seed=0
        ).training.history
        return history[-1].seconds * len(x) / history[-1].samples

    def row(batch):
        turns = range(1 if options.quick else 3)
        plain, *signs = np.min([[epoch(update, batch) for update in UPDATES] for _ in turns], 0)
        return [str(batch), f"{show(1000 * plain, 2)} ms", *(seconds / plain for seconds in signs)]

    with region("signs"):
        paragraph(
            "An epoch of each [sign update](sgd-method.md#sign-updates) on "
            f"{'MNIST' if options.data else 'made-up images'}, as a multiple of one of gradient "
            "steps:"
        )
        table(["`--batch`", *(f"`{update}`" for update in UPDATES)], map(row, BATCHES))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--onnx", type=Path, nargs="+", help="ONNX files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        quantizing_onnx(options, Path(folder))
        quantizing(options, Path(folder))
    training(options)


if __name__ == "__main__":
    main()
