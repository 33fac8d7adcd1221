import pytest

from drcli import InputError
from drcli.networks.layers import choose

MODELS = {
    "pytorch": {
        "patch_embed.proj.weight": ((8, 3, 4, 4), (0,)),
        "attn.in_proj_weight": ((24, 8), (0,)),
        "attn.out_proj.weight": ((8, 8), (0,)),
        "up.weight": ((8, 4, 2, 2), (1,)),
        "up.bias": ((4,), None),
        "head.weight": ((1, 8), (0,)),
        "lstm.weight_hh_l0": ((32, 8), (0,)),
        "cls_token": ((1, 1, 8), None),
        "pos_embed": ((1, 5, 8), None),
        "norm.weight": ((4, 4), None),
        "embeddings.word_embeddings.weight": ((50, 8), None),
        "attn.relative_attention_bias.weight": ((32, 8), None),
        "shared.weight": ((50, 8), None),
    },
    "gpt2": {
        "wte.weight": ((50, 8), None),
        "h.0.attn.bias": ((1, 1, 16, 16), None),
        "h.0.attn.c_attn.weight": ((8, 24), (1,)),
        "h.0.attn.c_proj.weight": ((8, 8), (1,)),
        "score.weight": ((2, 8), (0,)),
        "lm_head.weight": ((50, 8), None),
    },
    "gpt2 names in pytorch order": {
        "h.0.attn.c_attn.weight": ((24, 8), (0,)),
        "h.0.attn.c_proj.weight": ((8, 8), (0,)),
    },
    "keras 2": {
        "model_weights/conv2d/conv2d/kernel:0": ((3, 3, 4, 8), (3,)),
        "model_weights/dw/dw/depthwise_kernel:0": ((3, 3, 8, 1), (2, 3)),
        "model_weights/conv2d_transpose/conv2d_transpose/kernel:0": ((3, 3, 4, 8), (2,)),
        "model_weights/multi_head_attention/query/kernel:0": ((8, 2, 4), (1, 2)),
        "model_weights/multi_head_attention/query/bias:0": ((2, 4), None),
        "model_weights/embedding/embedding/embeddings:0": ((50, 8), None),
        "optimizer_weights/Adam/conv2d/kernel/m:0": ((3, 3, 4, 8), None),
    },
    "keras 3": {
        "layers/dense/vars/0": ((8, 8), (1,)),
        "layers/lstm/cell/vars/1": ((8, 32), (1,)),
        "layers/gru/cell/vars/2": ((2, 24), None),
        "layers/embedding/vars/0": ((50, 8), None),
        "layers/multi_head_attention/query_dense/vars/1": ((2, 4), None),
        "optimizer/vars/2": ((8, 8), None),
    },
    "fused experts": {
        "0.mlp.experts.gate_up_proj": ((4, 16, 8), (0, 1)),
        "0.mlp.experts.down_proj": ((4, 8, 8), (0, 1)),
        "0.mlp.gate.weight": ((4, 8), None),
        "0.mlp.shared_experts.gate_proj.weight": ((16, 8), (0,)),
        "1.mlp.gate.weight": ((16, 8), (0,)),
        "2.moe.experts.0.conv.weight": ((4, 8, 3), (0,)),
    },
    "fused experts with their inputs first": {
        "0.mlp.experts.gate_up_proj": ((4, 8, 16), (0, 2)),
        "0.mlp.experts.gate_up_proj_bias": ((4, 16), None),
        "0.mlp.experts.down_proj": ((4, 8, 8), (0, 2)),
        "0.mlp.router.weight": ((4, 8), None),
    },
    "numpy": {"W1": ((20, 8), (1,)), "b1": ((8,), None), "W2": ((8, 8), (1,)), "b2": ((8,), None)},
}


@pytest.mark.parametrize("model", MODELS)
def test_finds_the_weights_and_their_output_axes(model):
    shapes = {name: shape for name, (shape, _) in MODELS[model].items()}
    found = {
        name: layer.output_axes for name, layer in choose(shapes, None, None, None).layers.items()
    }
    assert found == {name: axes for name, (_, axes) in MODELS[model].items() if axes}


@pytest.mark.parametrize(
    ("include", "exclude", "chosen"),
    [
        ("fc.*", None, ["fc.weight"]),
        (["*", "embed*"], "[cm]*", ["embed.weight", "fc.weight"]),
        ("fc.bias", None, ["fc.bias"]),
    ],
)
def test_patterns_reach_other_tensors_only_if_they_match_no_weight(net, include, exclude, chosen):
    shapes = {name: tensor.shape for name, tensor in net.items()}
    assert list(choose(shapes, include, exclude, None).layers) == chosen


def test_a_given_axis_wins():
    shapes = {"a.weight": (3, 3, 4, 8), "b.weight": (4, 8)}
    layers = choose(shapes, None, None, {"a.*": -1}).layers
    assert [(layer.output_axes, layer.input_axes) for layer in layers.values()] == [
        ((3,), (2,)),
        ((0,), (1,)),
    ]
    with pytest.raises(InputError, match="only the axes 0 to 1"):
        choose(shapes, None, None, 3)
