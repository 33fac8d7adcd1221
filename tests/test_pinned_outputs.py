"""What every command writes for small inputs, so that a change shows if it moves a byte.

To accept a change that is meant, run `DRCLI_REPIN=1 scripts/test tests/test_pinned_outputs.py`, and
say in CHANGELOG.md what users will see.
"""

import hashlib
import os
import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pytest
from safetensors.numpy import save_file
from scipy import io, sparse

PINS = sorted((Path(__file__).parent / "pinned").glob("*.txt"))

TEXTS = {
    "wide.csv": "area,men,women,Total\na,12,31,43\nb,7,19,26\nc,23,4,27\nTotal,42,54,96\n",
    "blocks.csv": "area,x,y\na,112,231\nb,307,419\nNorth total,419,650\n"
    "c,523,604\nd,718,133\nSouth total,1241,737\nTotal,1660,1387\n",
    "long.csv": "from,to,trips\na,x,1.5\na,y,0.25\nb,x,2.75\nb,y,0.5\nc,y,3.3\na,x,0.4\n",
    "regions.csv": "area,region\nc,south\na,north\nb,north\n",
    "totals.csv": "area,people\nb,30\nc,20\na,50\n",
    "units.csv": "unit,size\n" + "".join(f"u{at},{1 + at * 7 % 11}.5\n" for at in range(12)),
    "points.csv": "u,v,class\n"
    + "".join(f"{at % 2 * 4 + at % 5 / 9:.3f},{at % 7 / 3:.3f},{at % 2}\n" for at in range(40)),
}


def fractions(*shape):
    """Plain arithmetic, which no version of NumPy changes."""
    return (np.arange(np.prod(shape)) ** 2 * 37 % 1009 / 251).reshape(shape)


@pytest.fixture
def inputs(cli):
    for name, text in TEXTS.items():
        Path(name).write_text(text)
    x = fractions(12, 9)
    scattered = sparse.csr_array(x * (x > 2))
    np.save("a.npy", x)
    np.save("large.npy", fractions(150, 120))
    np.save("groups.npy", np.arange(12) // 4)
    np.save("vector.npy", fractions(30))
    np.savez("two.npz", x=x, y=x.T / 3)
    sparse.save_npz("sparse.npz", scattered)
    io.mmwrite("a.mtx", scattered)
    io.savemat("a.mat", {"x": x})
    with h5py.File("a.h5", "w") as file:
        file["x"], file["note"] = x, np.arange(3)
    book = openpyxl.Workbook()
    for line in TEXTS["wide.csv"].split():
        book.active.append([int(cell) if cell.isdigit() else cell for cell in line.split(",")])
    book.save("wide.xlsx")
    net = {"conv.weight": fractions(4, 3, 3, 3) - 2, "fc.weight": fractions(5, 4) - 2}
    save_file({key: tensor.astype(np.float32) for key, tensor in net.items()}, "net.safetensors")


def contents(path):
    """The bytes, or for a format whose bytes depend on a library's version, what it holds."""
    if path.suffix == ".xlsx":
        return repr(list(openpyxl.load_workbook(path).active.values)).encode()
    if path.suffix == ".npz":
        arrays = dict(np.load(path))
    elif path.suffix == ".mat":
        arrays = {key: x for key, x in io.loadmat(path).items() if not key.startswith("__")}
    elif path.suffix in (".h5", ".h5ad", ".omx"):
        with h5py.File(path) as file:
            keys = []
            file.visit(keys.append)
            arrays = {key: file[key][()] for key in keys if isinstance(file[key], h5py.Dataset)}
    else:
        return path.read_bytes()
    held = [(key, np.asarray(x)) for key, x in sorted(arrays.items())]
    return repr([(key, x.dtype.str, x.tolist()) for key, x in held]).encode()


def pins():
    """Each line is a digest of the files named out.*, and the commands that write them."""
    for file in PINS:
        for line in file.read_text().splitlines():
            digest, commands = line.split(maxsplit=1)
            yield pytest.param(file, digest, commands, id=commands)


@pytest.mark.parametrize(("file", "pinned", "commands"), list(pins()))
def test_output_is_as_pinned(cli, inputs, file, pinned, commands):
    for command in commands.split(" && "):
        result = cli(*shlex.split(command))
        assert result.status == 0, result.err
    outputs = sorted(Path().glob("out.*"))
    assert outputs
    digest = hashlib.sha256(b"".join(map(contents, outputs))).hexdigest()[:16]
    if os.environ.get("DRCLI_REPIN"):
        line = re.compile(rf"^\w+(?= {re.escape(commands)}$)", re.MULTILINE)
        file.write_text(line.sub(digest, file.read_text()))
    else:
        assert digest == pinned
