"""Small graphs, quantised by the command and run in ONNX Runtime."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import drcli

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
INT4, INT8 = onnx.TensorProto.INT4, onnx.TensorProto.INT8


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def save(body, opset=17, dtype=np.float32, outputs="y", functions="", **weights):
    """`body` is in ONNX's text form. Its input is x."""
    kind = {np.float32: "float", np.float16: "float16", np.float64: "double"}[dtype]
    rank = ",".join("?" * weights.pop("rank", 2))
    results = ", ".join(f"{kind}[{rank}] {name}" for name in outputs)
    ir = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", max(opset, 9))])
    imports, ir = (f'"": {opset}, "own": 1', 8) if functions else (f'"": {opset}', ir)
    model = onnx.parser.parse_model(
        f"<ir_version: {ir}, opset_import: [{imports}]> "
        f"net ({kind}[{rank}] x) => ({results}) {{ {body} }} {functions}"
    )
    for name, tensor in weights.items():
        typed = tensor.astype(dtype) if tensor.dtype.kind == "f" else tensor
        model.graph.initializer.append(onnx.numpy_helper.from_array(typed, name))
    onnx.save(model, "a.onnx")
    return model


def run(file, x, optimized=True):
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimized:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(file, options).run(None, {"x": x})


def quantized(cli, *options):
    result = cli("quantize", "a.onnx", "-o", "b.onnx", "--force", *options)
    assert result.status == 0, result.err
    onnx.checker.check_model("b.onnx", full_check=True)
    return onnx.load("b.onnx")


def assert_close(x, tolerance=0.03):
    for found, wanted in zip(run("b.onnx", x), run("a.onnx", x), strict=True):
        assert found.dtype == wanted.dtype
        assert np.linalg.norm(found - wanted) <= tolerance * np.linalg.norm(wanted)


def integer_tensors(graph):
    return [tensor for tensor in graph.initializer if tensor.name.endswith("_codes")]


def same(filters):
    return filters


def swapped(filters):
    return filters.swapaxes(0, 1)


def in_three_groups(filters):
    return filters.reshape(3, 3, 37, 3).swapaxes(1, 2).reshape(111, 3, 3)


# A node; its input's shape; its weights as outputs × inputs × positions; and how it stores them.
# Keys that differ only by blanks are one node with other shapes.
LAYERS = {
    "y = Conv(x, w)": ((2, 37, 5, 5), (5, 37, 3, 3), same),
    "y = Conv<group=3>(x, w)": ((2, 111, 5), (9, 37, 3), same),
    "y = Conv<group=7>(x, w)": ((2, 7, 5, 5), (7, 1, 3, 3), same),
    "y = ConvTranspose(x, w)": ((2, 37, 5), (37, 37, 3), swapped),
    "y = ConvTranspose<group=3>(x, w)": ((2, 111, 5), (9, 37, 3), in_three_groups),
    "y = Gemm(x, w)": ((2, 37), (37, 37), swapped),
    "y = Gemm<transB=1>(x, w)": ((2, 37), (37, 37), same),
    "y = Gemm<transA=1>(w, x)": ((37, 2), (5, 37), swapped),
    "y = MatMul(x, w)": ((2, 37), (5, 37), swapped),
    "y = MatMul (x, w)": ((2, 64), (1, 64), swapped),
    "y = MatMul(w, x)": ((37, 2), (5, 37), same),
    "y = MatMul(x,w)": ((3, 2, 37), (15, 37), lambda w: w.reshape(3, 5, 37).swapaxes(1, 2)),
    "t = Transpose(w) u = Identity(t) y = MatMul(x, u)": ((2, 37), (37, 37), same),
}


@pytest.mark.parametrize(("bits", "group_size"), [(8, None), (3, None), (4, 16), (6, 10)])
@pytest.mark.parametrize("body", LAYERS)
def test_each_layer_computes_with_the_levels_of_its_own_outputs(cli, body, bits, group_size):
    x_shape, shape, stored = LAYERS[body]
    x, filters = normal(*x_shape), (normal(*shape).T * 1.1 ** np.arange(shape[0])).T
    filters = filters.astype(np.float32)
    save(body, rank=len(x_shape), w=stored(filters))
    model = quantized(cli, "--bits", bits, *(["--group-size", group_size] if group_size else []))
    [codes] = integer_tensors(model.graph)
    assert codes.data_type == (INT4 if bits <= 4 else INT8)
    assert len(codes.raw_data) == ((filters.size + 1) // 2 if bits <= 4 else filters.size)
    assert "w" not in [tensor.name for tensor in model.graph.initializer]
    wanted = drcli.quantize(filters, bits, group_size=group_size, zero_points=bool(group_size))
    save(body, rank=len(x_shape), w=stored(wanted))
    exact = run("b.onnx", x, optimized=False)[0]
    np.testing.assert_allclose(exact, run("a.onnx", x)[0], rtol=1e-4, atol=1e-3)
    assert_close(x, 0.02 if len(filters) > 1 else 0.1)  # fused, it rounds x to 8 bits


def test_the_runtime_keeps_the_accuracy_of_eight_bits_in_groups(cli):
    save("y = MatMul(x, w)", w=normal(64, 32))
    quantized(cli, "--group-size", 32)
    x = normal(3, 64)
    np.testing.assert_allclose(run("b.onnx", x), run("b.onnx", x, optimized=False), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_types_keep_their_type(cli, dtype):
    save("y = MatMul(x, w)", dtype=dtype, w=normal(40, 6) * 1e-4)
    quantized(cli)
    assert_close(100 * normal(3, 40).astype(dtype))


def test_shared_weights_are_stored_once_and_other_uses_stay_exact(cli):
    body = "a = MatMul(x, w) b = Gemm<transB=1>(a, w) y = MatMul(b, e) z = Gather(e, i)"
    save(body, outputs="yz", w=normal(9, 7), e=normal(9, 4), i=np.array([1, 3]))
    assert len(integer_tensors(quantized(cli, "--report", "r.json").graph)) == 1
    assert json.loads(Path("r.json").read_text())["left_alone"] == {"e": "shared tensor"}
    assert_close(x := normal(2, 9))
    np.testing.assert_array_equal(run("b.onnx", x)[1], normal(9, 4)[[1, 3]])
    assert len(integer_tensors(quantized(cli, "--include", "*", "--include", "e").graph)) == 2
    assert_close(x)


@pytest.mark.parametrize("options", [[], ["--group-size", 2]])
def test_subgraphs_constants_and_functions(cli, options):
    def branch(name, first):
        constant = f"k = Constant<value = float[2, 2] {{{first}, 2, -3, 4}}>()"
        return f"{name} () => (float[?, ?] r) {{ {constant} m = MatMul(f, w) r = MatMul(m, k) }}"

    body = (
        "f = own.dense(x, w_scale) s = ReduceSum<keepdims=0>(x) c = Cast<to=9>(s)"
        f"y = If<then_branch = {branch('yes', 1)}, else_branch = {branch('no', 9)}>(c)"
    )
    dense = (
        '<domain: "own", opset_import: ["": 17]> dense (a, b) => (c) '
        "{ d = MatMul(a, b) e = ReduceMean<axes=[1]>(d) c = Add(d, e) }"
    )
    save(body, functions=dense, w=normal(6, 2), w_scale=normal(2, 6))
    quantized(cli, "--report", "r.json", *options)
    assert len(json.loads(Path("r.json").read_text())["tensors"]) == 4
    assert_close(np.float32([[1, 2]]))
    assert_close(np.float32([[1, -1]]))


# Operators whose meaning or form changed, each with the opset that it is written for.
OLD = [
    (7, "y = Upsample<mode=\"linear\", scales=[1.0, 1.0, 2.0, 2.0]>(x)"),
    (9, "y = Upsample<mode=\"linear\">(x, scales)"),
    (9, "y = Upsample<mode=\"nearest\">(x, scales)"),
    (10, "y = Resize<mode=\"linear\">(x, scales)"),
    (10, "y = Resize(x, scales)"),
    (11, "y = Resize<mode=\"linear\">(x, shrink, scales)"),
    (9, "y = Clip<min=-0.5, max=0.7>(x)"),
    (9, "y = Pad<pads=[0, 0, 1, 0, 0, 0, 2, 1], value=1.5>(x)"),
    (9, "y = Slice<starts=[1], ends=[3], axes=[2]>(x)"),
    (9, "y = Dropout<ratio=0.3>(x)"),
    (7, "y = BatchNormalization<spatial=1>(x, scales, scales, scales, scales)"),
    (11, "y = Softmax(x)"),
    (11, "y = LogSoftmax<axis=2>(x)"),
    (11, "y = Hardmax(x)"),
    (11, "y = Hardmax<axis=-1>(x)"),
    (11, "a = ReduceSum<axes=[1], keepdims=0>(x) y = Unsqueeze<axes=[0]>(a)"),
    (11, "y, b = Split<axis=1>(x)"),
    (13, "y, b = Split<axis=1>(x)"),
    (13, "y = ReduceMean<axes=[2, 3]>(x)"),
    (13, "y = ReduceMax(x)"),
    (10, "y = RoiAlign<output_height=2, output_width=2>(x, boxes, images)"),
    (16, "g = Slice(x, images, two, last) y = GridSample<mode=\"bilinear\">(x, g)"),
    (11, "y = AveragePool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(x)"),
]  # fmt: skip


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("opset", "body"), OLD)
def test_a_raised_opset_changes_nothing_else(cli, opset, body, bits):
    constants = {
        "scales": np.float32([1, 1, 2.5, 3]),
        "shrink": np.float32([1, 1, 0.6, 0.7]),
        "boxes": np.float32([[0.5, 1, 3, 4]]),
        **{name: np.array([n]) for name, n in {"images": 0, "two": 2, "last": 3}.items()},
    }
    used = {name: tensor for name, tensor in constants.items() if name in body}
    save(f"z = Conv(x, w) {body}", opset, outputs="yz", rank=4, w=normal(9, 4, 3, 3), **used)
    needed = 21 if bits == 4 else 13
    assert quantized(cli, "--bits", bits).opset_import[0].version == max(opset, needed)
    x = normal(2, 4, 5, 7)
    np.testing.assert_allclose(run("b.onnx", x)[0], run("a.onnx", x)[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("opset", "body"),
    [(10, "y = Resize(x, s)"), (18, "y = GroupNormalization<num_groups=4>(x, s, s)")],
)
def test_what_the_converter_gets_wrong_is_refused(cli, opset, body):
    save(f"z = Conv(x, w) {body}", opset, rank=4, w=normal(9, 4, 3, 3), s=np.float32([0.5] * 4))
    assert "has changed); export it with opset 21" in cli("quantize", "a.onnx", "--bits", 4).err


def test_constants_that_old_files_list_as_inputs(cli):
    model = save("y = Gemm(x, w, b)", 8, w=normal(40, 9), b=normal(9))
    model.ir_version = 3
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    for tensor in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    onnx.save(model, "a.onnx")
    new = quantized(cli)
    assert [item.name for item in new.graph.input] == ["x"]
    assert new.metadata_props == model.metadata_props
    assert_close(normal(2, 40))


@pytest.mark.parametrize("is_huge", [False, True])
def test_external_data(cli, monkeypatch, is_huge):
    model = save("a = MatMul(x, w) y = Add(a, b)", 11, w=normal(64, 300), b=normal(300))
    Path("in").mkdir()
    onnx.save(model, "in/a.onnx", save_as_external_data=True, location="weights")
    if is_huge:
        monkeypatch.setattr("drcli.formats.checkpoint.onnx.LARGEST_FILE", 1000)
    assert cli("quantize", "in/a.onnx", "-o", "b.onnx", "--report", "r.json").status == 0
    assert "also an input" in cli("quantize", "in/a.onnx", "-o", "in/weights", "--force").err
    report, written = json.loads(Path("r.json").read_text()), list(Path().glob("b.onnx*"))
    assert len(written) == 1 + is_huge
    assert report["output_bytes"] == sum(file.stat().st_size for file in written)
    assert report["input_bytes"] == sum(file.stat().st_size for file in Path("in").iterdir())
    Path("in/weights").write_bytes(b"short")
    assert "damaged or cut-short" in cli("quantize", "in/a.onnx").err
    Path("in/weights").unlink()
    assert "cannot read in/weights" in cli("quantize", "in/a.onnx").err
    assert_close(normal(2, 64))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("quantize a.onnx --bits 9", "from 2 to 8"),
        ("quantize a.onnx --step 0.1", "give --bits"),
        ("quantize a.onnx --output-axis 0", "gives each axis"),
        ("quantize a.onnx -o c.npz", "end c.npz in .onnx"),
        ("quantize a.onnx --exclude v", "matches no floating-point tensor"),
        ("quantize b.onnx", "before any quantising"),
        ("quantize cut.onnx", "cut-short ONNX file"),
        ("quantize nan.onnx", "nan.onnx: w[0, 0] is NaN"),
        ("prune a.onnx --keep 0.5", "prune the checkpoint"),
    ],
)
def test_refusals_take_one_line_and_write_nothing(cli, line, message):
    onnx.save(save("y = MatMul(x, w)", w=normal(8, 4) * np.nan), "nan.onnx")
    save("y = MatMul(x, w)", w=normal(8, 4))
    quantized(cli)
    Path("cut.onnx").write_bytes(Path("a.onnx").read_bytes()[:100])
    result = cli(*line.split())
    assert (result.status, result.err.count("\n")) == (2, 1) and message in result.err
    assert len(list(Path().iterdir())) == 4


def test_without_onnx_the_error_names_the_extra(cli, monkeypatch):
    save("y = MatMul(x, w)", w=normal(8, 4))
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "drcli[onnx]" in cli("quantize", "a.onnx").err
