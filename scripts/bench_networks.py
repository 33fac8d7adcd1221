"""Time quantising beside safetensors, and sign updates beside gradient steps.

    python scripts/bench_networks.py --model distilgpt2/model.safetensors --mnist mnist.npz

Either input may be left out; a made-up one of its size then stands in. Each figure is the best of
--repeats runs, taken in turns. The target for each ratio of `dependent` is at most 3.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import drcli

PEER = "import sys, safetensors.numpy as s; s.save_file(s.load_file(sys.argv[1]), sys.argv[2])"
UPDATES = ("gradient", "sign", "stochastic-sign", "dependent-sign")
EPOCHS = 3


def compare(title, contenders, repeats):
    """Each contender returns its seconds. The first is the yardstick."""
    best = np.min([[run() for run in contenders.values()] for _ in range(repeats)], axis=0)
    print(title)
    for name, seconds in zip(contenders, best, strict=True):
        print(f"  {name:28}{1000 * seconds:9.1f} ms{seconds / best[0]:7.2f}×")


def made_up_model(path, width):
    shapes = {"wte.weight": (65 * width, width)}
    for block in range(6):
        for name, (rows, cols) in {"c_attn": (1, 3), "c_fc": (1, 4), "c_proj": (5, 1)}.items():
            shapes[f"h.{block}.{name}.weight"] = (rows * width, cols * width)
    random = np.random.default_rng(0)
    save_file({name: random.standard_normal(s, np.float32) for name, s in shapes.items()}, path)
    return path


def quantizing(options, folder):
    model = options.model or made_up_model(folder / "in.safetensors", 16 if options.quick else 768)
    output = folder / "out.safetensors"

    def process(*arguments):
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True)
        return time.perf_counter() - start

    command = ("-m", "drcli", "quantize", model, "-o", output, "-q", "--seed", "0")
    contenders = {
        "safetensors load and save": partial(process, "-c", PEER, model, output),
        "--method dependent": partial(process, *command, "--method", "dependent"),
        "default method": partial(process, *command),
    }
    compare("Quantising, as whole processes:", contenders, options.repeats)


def training(options):
    if options.mnist:
        with np.load(options.mnist) as data:
            x, y = data["X_train"], data["y_train"]
    else:
        shape = (600, 16) if options.quick else (60_000, 784)
        x = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        y = x[:, :10].argmax(1)

    def epoch(update, batch):
        history = drcli.sgd(
            x, y, update=update, batch=batch, epochs=EPOCHS, seed=0
        ).training.history
        return history[-1].seconds * len(x) / history[-1].samples

    for batch in options.batches:
        contenders = {update: partial(epoch, update, batch) for update in UPDATES}
        compare(f"An epoch at --batch {batch}:", contenders, options.repeats)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", help="a safetensors file")
    parser.add_argument("--mnist", help="an npz with X_train and y_train")
    parser.add_argument("--batches", type=int, nargs="+", default=[128, 512, 1024, 2048])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="tiny made-up inputs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        quantizing(options, Path(folder))
    training(options)


if __name__ == "__main__":
    main()
