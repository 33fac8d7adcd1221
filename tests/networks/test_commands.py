import json
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors import deserialize, safe_open
from safetensors.numpy import load, load_file, save_file

import drcli


def assert_same(found, wanted):
    assert set(found) == set(wanted)
    for name, tensor in wanted.items():
        np.testing.assert_array_equal(found[name], tensor, strict=True)


def coded(net, **settings):
    """As --codes stores it: under a shape that the float model's loader refuses."""
    tensors = drcli.quantize(net, codes=True, **settings)
    return tensors | {name: tensors[name][None] for name in net if f"{name}_scale" in tensors}


def save_hdf5(tensors, path):
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = "{}"
        for name, tensor in tensors.items():
            file[name] = tensor
            file[name].attrs["note"] = name


def load_hdf5(path):
    with h5py.File(path) as file:
        assert file.attrs["model_config"] == "{}"
        assert file["fc.weight"].attrs["note"] == "fc.weight"
        return {name: file[name][()] for name in file}


def load_safetensors(path):
    with safe_open(path, "np") as file:
        assert file.metadata() == {"format": "pt"}
    return load_file(path)


FORMATS = {
    "safetensors": (lambda net, path: save_file(net, path, {"format": "pt"}), load_safetensors),
    "npz": (lambda net, path: np.savez_compressed(path, **net), lambda path: dict(np.load(path))),
    "h5": (save_hdf5, load_hdf5),
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("suffix", FORMATS)
def test_commands_write_what_the_functions_give(cli, net, suffix, dtype):
    net = {name: tensor.astype(dtype) if tensor.ndim else tensor for name, tensor in net.items()}
    save, read = FORMATS[suffix]
    save(net, model := f"a.{suffix}")
    assert cli("quantize", model, "--bits", 4, "--method", "dependent", "--seed", 5).status == 0
    assert_same(read(f"a.quantized.{suffix}"), drcli.quantize(net, 4, method="dependent", seed=5))
    assert cli("quantize", model, "--codes", "-o", f"codes.{suffix}").status == 0
    assert_same(read(f"codes.{suffix}"), coded(net))
    assert cli("prune", model, "--keep", 0.2, "--method", "dependent", "--seed", 5).status == 0
    assert_same(read(f"a.pruned.{suffix}"), drcli.prune(net, 0.2, method="dependent", seed=5))


def test_codes_in_groups_are_smaller_and_fail_to_load_as_floats(cli):
    net = {"weight": np.random.default_rng(0).normal(size=(64, 100)).astype(np.float32)}
    save_file(net, "a.safetensors")
    line = "quantize a.safetensors --codes --bits 4 --group-size 32 --zero-points -o b.safetensors"
    assert "25.1 KiB before, 7.7 KiB after" in cli(*line.split()).err
    found, groups = load_file("b.safetensors"), np.arange(100) // 32
    steps = found["weight"][0] - found["weight_zero_point"][:, groups]
    wanted = drcli.quantize(net["weight"], 4, group_size=32, zero_points=True)
    np.testing.assert_array_equal(steps * found["weight_scale"][:, groups], wanted)
    torch = pytest.importorskip("torch")
    tensors = {name: torch.tensor(tensor) for name, tensor in found.items()}
    with pytest.raises(RuntimeError, match="size mismatch"):
        torch.nn.Linear(100, 64).load_state_dict(tensors, strict=False)


def test_keras_weights_keep_their_ending(cli, net):
    save_hdf5(net, "a.weights.h5")
    cli("quantize", "a.weights.h5")
    assert_same(load_hdf5("a.quantized.weights.h5"), drcli.quantize(net))


def test_bfloat16_goes_to_its_nearest_value(cli, net):
    bits = net["fc.weight"].view(np.uint32) >> 16
    header = json.dumps({"w": {"dtype": "BF16", "shape": [10, 12], "data_offsets": [0, 240]}})
    content = len(header).to_bytes(8, "little") + header.encode() + bits.astype("<u2").tobytes()
    result = cli("quantize", "-", "--bits", 4, stdin=content)
    [(_, tensor)] = deserialize(result.out)
    assert tensor["dtype"] == "BF16"
    found = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    wanted = drcli.quantize((bits << 16).view(np.float32), 4).ravel()
    np.testing.assert_allclose(found, wanted, rtol=2**-8)


@pytest.fixture
def sharded(net, tmp_path):
    folder = tmp_path / "model"
    (folder / "extra").mkdir(parents=True)
    homes = {name: f"model-{1 + name.startswith('fc')}.safetensors" for name in net}
    for file in set(homes.values()):
        save_file({name: net[name] for name in net if homes[name] == file}, folder / file)
    index = {"metadata": {"total_size": 1}, "weight_map": homes}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    for file in ("config.json", "extra/vocab.txt", "pytorch_model.bin"):
        (folder / file).write_text(file)
    return folder


def load_sharded(folder):
    index = json.loads(Path(folder, "model.safetensors.index.json").read_text())
    return {name: load_file(Path(folder, file))[name] for name, file in index["weight_map"].items()}


def test_a_folder_gives_a_folder(cli, net, sharded):
    result = cli("prune", "model/", "--keep", 0.1)
    assert_same(load_sharded("model.pruned"), drcli.prune(net, 0.1))
    assert Path("model.pruned/extra/vocab.txt").read_text() == "extra/vocab.txt"
    assert "pytorch_model.bin" in result.err and not Path("model.pruned/pytorch_model.bin").exists()
    assert "--force" in cli("prune", "model", "--keep", 0.2).err
    assert cli("prune", "model", "--keep", 0.2, "--force").status == 0
    assert_same(load_sharded("model.pruned"), drcli.prune(net, 0.2))
    assert "also the input" in cli("prune", "model", "--keep", 0.2, "--force", "-o", "model").err


def test_an_index_lists_the_scales(cli, net, sharded):
    cli("quantize", "model/model.safetensors.index.json", "--codes", "-o", "out")
    assert_same(found := load_sharded("out"), coded(net))
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in found.values())


def test_a_nan_in_the_last_shard_leaves_nothing(cli, net, sharded):
    net["fc.weight"][3, 4] = np.nan
    save_file(
        {name: net[name] for name in ("fc.weight", "fc.bias")}, sharded / "model-2.safetensors"
    )
    result = cli("quantize", "model")
    assert result.status == 2 and "model: fc.weight[3, 4] is NaN" in result.err
    assert [path.name for path in Path().iterdir()] == ["model"]


def test_the_report_has_each_tensors_error(cli, net):
    save_file(net, "a.safetensors")
    result = cli("quantize", "a.safetensors", "--bits", 3, "-o", "-", "--report", "r.json")
    assert "axis 0" in result.err and "1 embedding" in result.err
    report, rounded = json.loads(Path("r.json").read_text()), load(result.out)
    assert len(report["tensors"]) == 3 and min(report["seconds"].values()) >= 0
    for tensor in report["tensors"]:
        errors = rounded[tensor["name"]] - net[tensor["name"]]
        relative = np.linalg.norm(errors) / np.linalg.norm(net[tensor["name"]])
        assert tensor["relative_error"] == pytest.approx(relative, rel=1e-5)
        assert tensor["max_error"] == pytest.approx(np.abs(errors).max())


@pytest.mark.parametrize(("masks", "read"), [("m.npz", np.load), ("m.safetensors", load_file)])
def test_masks_and_dead_units(cli, net, masks, read):
    net["mix.weight"] *= 1e-6
    save_file(net, "a.safetensors")
    result = cli("prune", "a.safetensors", "--keep", 0.05, "--masks", masks, "--report", "r.json")
    assert "mix.weight (--keep-units" in result.err
    assert_same(found := dict(read(masks)), drcli.prune(net, 0.05, masks=True))
    dead = sum(np.sum(~mask.reshape(len(mask), -1).any(1)) for mask in found.values())
    report = json.loads(Path("r.json").read_text())
    assert (report["kept"], report["dead_outputs"]) == (32, dead)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("quantize old.pt", "is a pickle"),
        ("prune new.pt --keep 0.5", "is a pickle"),
        ("quantize a.safetensors --include fc", "matches no floating-point tensor"),
        ("quantize a.safetensors --exclude nothing", "matches no floating-point tensor"),
        ("quantize a.safetensors --exclude *", "loosen --exclude"),
        ("quantize a.safetensors --output-axis last", "must be like 0"),
        ("quantize a.safetensors -o b.npz", "keeps its format"),
        ("quantize a.safetensors::fc.weight", "--include fc.weight"),
        ("quantize cut.safetensors", "cut-short"),
        ("prune a.safetensors --keep 10", "at most 1"),
        ("prune a.safetensors --keep 0.5 --rescale", "--method dependent"),
        ("prune a.safetensors --keep 0.5 --masks m.csv", ".safetensors or .npz"),
    ],
)
def test_refusals_take_one_line_and_write_nothing(cli, net, line, message):
    save_file(net, "a.safetensors")
    Path("cut.safetensors").write_bytes(Path("a.safetensors").read_bytes()[:-9])
    Path("old.pt").write_bytes(pickle.dumps(net, 2))
    with zipfile.ZipFile("new.pt", "w") as archive:
        archive.writestr("new/data.pkl", pickle.dumps(net, 2))
    result = cli(*line.split())
    assert (result.status, result.err.count("\n")) == (2, 1) and message in result.err
    assert len(list(Path().iterdir())) == 4


def test_tied_weights_stay_tied_and_buffers_stay_whole(cli):
    values = np.random.default_rng(1).normal(size=(6, 8))
    with h5py.File("tied.h5", "w") as file:
        file["a/kernel"], file["encoder/pe"], file["attn_mask"] = values, values, values
        file["b/kernel"] = file["a/kernel"]
    assert cli("prune", "tied.h5", "--keep", 0.25).status == 0
    with h5py.File("tied.pruned.h5") as file:
        assert file["b/kernel"] == file["a/kernel"] and np.count_nonzero(file["b/kernel"]) == 12
        assert np.array_equal(file["encoder/pe"], values)
        assert np.array_equal(file["attn_mask"], values)
