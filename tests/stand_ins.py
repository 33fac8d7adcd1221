"""Small, made-up files under the names that the docs and `--help` use for a reader's own."""

import gzip
import shutil
import struct
from pathlib import Path

import h5py
import numpy as np
from safetensors.numpy import save_file
from scipy import io, sparse

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"

MATRIX = np.random.default_rng(0).random((40, 6)) * 3
CLASSES = (MATRIX[:, 0] > MATRIX[:, 1]).astype(np.uint8)
PIXELS = (MATRIX * 80).astype(np.uint8)
LAYERS = {"conv1.weight": (8, 3, 3, 3), "conv2.weight": (8, 8, 3, 3), "fc.weight": (64, 256)}
NETWORK = {
    name: np.random.default_rng(0).standard_normal(shape, np.float32)
    for name, shape in LAYERS.items()
}


def copy_of(name):
    return lambda path: shutil.copy(EXAMPLES / name, path)


def text(*lines):
    return lambda path: path.write_text("".join(f"{line}\n" for line in lines))


def npy(array):
    return lambda path: np.save(path, array)


def npz(**arrays):
    return lambda path: np.savez(path, **arrays)


def hdf5(arrays, **attributes):
    def write(path):
        with h5py.File(path, "w") as file:
            file.update(arrays)
            file.attrs.update(attributes)

    return write


def idx(array):
    head = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return lambda path: path.write_bytes(gzip.compress(head + array.tobytes()))


def cells(path):
    import anndata

    obs = {"batch": np.repeat(["a", "b"], 20), "sample": np.repeat(["p", "q", "r", "s"], 10)}
    layers = {"denoised": MATRIX / 2}
    anndata.AnnData(sparse.csr_matrix(MATRIX), obs=obs, layers=layers).write_h5ad(path)


def model_folder(path):
    path.mkdir()
    save_file(NETWORK, path / "model.safetensors")


svmlight = text(
    *(f"{y} 1:{a:.3f} 2:{b:.3f}" for y, (a, b, *_) in zip(CLASSES, MATRIX, strict=True))
)
patients = [f"p{at},{20 + at * 7 % 60},{'FM'[at % 2]},{55 + at * 11 % 40}" for at in range(200)]
claims = [f"{a:.2f},{b / 3:.2f},{int(a + c)}" for a, b, c, *_ in MATRIX]
ZONES = ("Centre", "Docks", "Hills", "Mills", "Riverside")

WRITERS = {
    **dict.fromkeys(["a.npy", "big.npy", "shares.npy", "small.npy"], npy(MATRIX)),
    **dict.fromkeys(["huge.npy", "held.npy"], npy(MATRIX)),
    **dict.fromkeys(["y.npy", "held-y.npy"], npy(CLASSES)),
    **dict.fromkeys(["train.svm", "test.svm", "reviews.svm", "new.svm"], svmlight),
    **dict.fromkeys(["churn.csv", "customers.csv"], copy_of("churn.csv")),
    **dict.fromkeys(["schools.csv", "plots.csv"], copy_of("schools.csv")),
    "trips.npy": npy(MATRIX.reshape(4, 10, 6)),
    "weights.npy": npy(np.arange(1.0, 3001)),
    "a.mtx": lambda path: io.mmwrite(path, sparse.coo_array(MATRIX)),
    "cells.h5ad": cells,
    "demand.omx": hdf5(
        {"data/bus": MATRIX, "data/car": MATRIX**2}, OMX_VERSION=b"0.2", SHAPE=MATRIX.shape
    ),
    "census.csv": text("area,men,women", "a,12,31", "b,7,19", "c,23,4"),
    "regions.csv": text("area,region", "a,north", "b,north", "c,south"),
    "trips.csv": copy_of("trip_margins/survey.csv"),
    "homes.csv": text("zone,homes", *(f"{zone},100" for zone in ZONES)),
    "jobs.csv": text("zone,jobs", *(f"{zone},100" for zone in ZONES)),
    "people.csv": copy_of("microdata/people.csv"),
    "units.csv": text("unit,size", *(f"u{at},{1.5 + at % 7}" for at in range(200))),
    "patients.csv": text("patient,age,sex,weight", *patients),
    "scores.csv": copy_of("scores.csv"),
    "labs.csv": text("reviewer,lab", "R1,A", "R2,B", "R3,C", "R4,D"),
    "claims.csv": text("power,log_years,claims", *claims),
    "mnist.npz": npz(X_train=PIXELS, y_train=CLASSES, X_test=PIXELS, y_test=CLASSES),
    "big.npz": npz(X=MATRIX, y=CLASSES),
    "huge.h5": hdf5({"X": MATRIX, "y": CLASSES}),
    "images-idx3-ubyte.gz": idx(PIXELS.reshape(-1, 2, 3)),
    "labels-idx1-ubyte.gz": idx(CLASSES),
    "model.onnx": copy_of("network/tiny.onnx"),
    "model.h5": hdf5(NETWORK),
    "model.safetensors": lambda path: save_file(NETWORK, path),
    "resnet18.safetensors": lambda path: save_file(NETWORK, path),
    "distilgpt2/": model_folder,
}

# Files that an earlier command would have written.
MADE_BY = {
    "trips.rounded.npy": "drcli round trips.npy",
    "published.csv": "drcli round census.csv --step 5 -o published.csv",
    "counts.mtx.gz": "drcli round cells.h5ad::layers/denoised -o counts.mtx.gz",
    "cells.rounded.{draw}.h5ad": "drcli round cells.h5ad --row-totals 5000 --at-most --draws 2",
    "units.sampled.csv": "drcli sample units.csv --count 100",
    "chances.npy": "drcli sample weights.npy --count 1000 --probabilities chances.npy",
    "big.model.partial.npz": "drcli sgd big.npz --epochs 1 -o big.model.partial.npz",
    "reviews.model.npz": "drcli sgd reviews.svm",
    "churn.model.npz": "drcli sgd churn.csv --label-column churned",
    "mnist.model.npz": "drcli sgd mnist.npz",
    "run.json": "drcli sgd big.npz --report run.json",
    "sign.json": "drcli sgd big.npz --update sign -o sign.npz --report sign.json",
    "gradient.json": "drcli sgd big.npz -o gradient.npz --report gradient.json",
    "threads-*.json": "drcli round a.npy --threads 1 --report threads-1.json"
    " && drcli round a.npy --threads 2 --report threads-2.json --force",
}
