import itertools

import numpy as np
import pytest

import drcli
from drcli.networks.levels import LAYOUTS
from drcli.networks.quantizing import METHODS, position_correlation

CONVOLUTION = np.random.default_rng(1).normal(size=(6, 20, 3, 3)) * 3
# The axes of outputs × inputs × height × width over which each layout keeps sums.
KEPT_SUMS = {
    "filter": [(2, 3), (1,), (1, 2, 3)],
    "kernel": [(2,), (3,), (2, 3)],
    "position": [(0,), (1,), (0, 1)],
    "flat": [(0,), (1, 2, 3), None],
}


def errors(**settings):
    return drcli.quantize(CONVOLUTION, step=1, seed=0, **settings) - CONVOLUTION


@pytest.mark.parametrize(("method", "bits"), list(itertools.product(METHODS, (2, 8, 16))))
def test_each_weight_goes_to_a_neighbouring_level(net, method, bits):
    net["conv.weight"][0] = net["conv.weight"][1, :3] = 0
    before = {name: tensor.copy() for name, tensor in net.items()}
    values = drcli.quantize(net, bits, method=method, seed=3)
    coded = drcli.quantize(net, bits, method=method, seed=3, codes=True)
    for name, tensor in before.items():
        np.testing.assert_array_equal(net[name], tensor)
        assert values[name].dtype == tensor.dtype
        if name.split(".")[0] not in ("conv", "mix", "fc") or name == "fc.bias":
            np.testing.assert_array_equal(values[name], tensor)
            continue
        codes, scale = coded[name], coded[f"{name}_scale"]
        np.testing.assert_array_equal(codes * scale, values[name])
        assert (np.abs(codes - tensor / scale) < 1.01).all()
        assert not codes[tensor == 0].any()
        assert np.abs(codes.astype(int)).max() == 2 ** (bits - 1) - 1
        assert scale.size == len(tensor)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("method", ["dependent", "gandhi", "closest"])
def test_a_layout_keeps_its_sums(layout, method):
    found = errors(method=method, layout=layout)
    for axes in KEPT_SUMS[layout]:
        assert np.abs(found.sum(axes)).max() < 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dependent_rounding_is_unbiased(layout):
    x = CONVOLUTION[:2, :2]
    draws = [
        drcli.quantize(x, step=1, method="dependent", layout=layout, seed=s) for s in range(400)
    ]
    assert np.abs(np.mean(draws, axis=0) - x).max() < 0.11


def test_balanced_flips_the_fewest_entries_for_each_sum():
    found, nearest = errors(method="balanced"), errors(method="nearest")
    assert np.abs(found.sum((1, 2, 3))).max() <= 0.5
    beyond = (np.abs(found) > 0.5).sum((2, 3)) - np.abs(np.rint(nearest.sum((2, 3))))
    assert np.abs(beyond).max() == 1
    left = (nearest.sum((2, 3)) - np.rint(nearest.sum((2, 3)))).sum(1)
    np.testing.assert_array_equal(np.abs(beyond).sum(1), np.abs(np.rint(left)))


def test_balanced_flips_the_entries_nearest_to_a_half():
    x = np.array([[0.3, 0.45, 0.1, 0.4, 0.35, 2.0]])
    assert drcli.quantize(x, step=1, method="balanced").tolist() == [[0, 1, 0, 1, 0, 2]]


def test_correlated_comes_near_the_least_modelled_error():
    def cost(found):
        found = found.reshape(-1, 9)
        return np.einsum("ip,pq,iq->i", found, position_correlation((3, 3)), found)

    down = np.floor(CONVOLUTION) - CONVOLUTION
    choices = itertools.product((0, 1), repeat=9)
    least = np.min([cost(down + np.reshape(ups, (3, 3))) for ups in choices], axis=0).sum()
    assert cost(errors()).sum() < 1.15 * least < cost(errors(method="balanced")).sum()
    assert np.abs(errors().sum((1, 2, 3))).max() <= 0.5


@pytest.mark.parametrize("method", ["correlated", "dependent"])
def test_keras_order_and_threads_change_nothing(method):
    x = np.random.default_rng(2).normal(size=(64, 128, 3, 3)).astype(np.float32)
    name = "conv/kernel:0"
    one = drcli.quantize({name: x}, 4, method=method, output_axis=0, seed=1, threads=1)
    other = drcli.quantize({name: x.transpose(2, 3, 1, 0)}, 4, method=method, seed=1, threads=3)
    np.testing.assert_array_equal(one[name], other[name].transpose(3, 2, 0, 1))


def test_tensors_draw_apart_and_by_name():
    twins = {"a.weight": CONVOLUTION, "b.weight": CONVOLUTION}
    both = drcli.quantize(twins, 3, method="stochastic", seed=1)
    alone = drcli.quantize(twins, 3, method="stochastic", seed=1, include="b.*")
    assert (both["a.weight"] != both["b.weight"]).any()
    np.testing.assert_array_equal(both["b.weight"], alone["b.weight"])


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize(("method", "bits"), list(itertools.product(METHODS, (4, 16))))
def test_each_group_of_inputs_has_its_own_levels(method, bits, zero_points):
    groups = np.arange(20) // 8
    x = (CONVOLUTION * 10.0 ** groups[:, None, None]).astype(np.float32)
    x[0], x[1, :8], x[2, 3] = np.abs(x[0]), 0, 0
    settings = {"method": method, "group_size": 8, "zero_points": zero_points, "seed": 1}
    coded = drcli.quantize(x, bits, codes=True, **settings)
    assert coded["weight_scale"].shape == (6, 3, 3, 3)
    codes, scales = coded["weight"].astype(np.float32), coded["weight_scale"][:, groups]
    assert -(2 ** (bits - 1)) + (not zero_points) <= codes.min() < codes.max() < 2 ** (bits - 1)
    if zero_points:
        codes -= coded["weight_zero_point"][:, groups]
    np.testing.assert_array_equal(values := drcli.quantize(x, bits, **settings), codes * scales)
    assert (np.abs(values - x) < 1.01 * scales).all() and not values[x == 0].any()
    assert np.abs(values - x)[:, :8].max() < 2


def test_errors_cancel_across_groups_with_unlike_steps():
    x = CONVOLUTION * np.geomspace(1, 3, 9).reshape(3, 3)
    nearest, correlated = (
        (drcli.quantize(x, 4, group_size=10, method=method) - x).reshape(6, 20, 9)
        for method in ("nearest", "correlated")
    )
    costs = [np.sum(e @ position_correlation((3, 3)) * e) for e in (nearest, correlated)]
    assert costs[1] < 0.5 * costs[0]
    assert (np.abs(correlated.sum((1, 2))) <= np.abs(x).max((1, 2, 3)) / 14).all()


def test_a_kernel_with_few_inputs_keeps_one_scale_for_each_output():
    coded = drcli.quantize(CONVOLUTION[:, :3], 4, group_size=32, codes=True)
    assert coded["weight_scale"].shape == (6, 1, 1, 1)


def test_fitted_levels_beat_those_that_span_each_group():
    x = np.random.default_rng(3).normal(size=(200, 32))
    step = np.ptp(x, axis=1, keepdims=True) / 15
    lowest = np.rint(x.min(1, keepdims=True) / step)
    spanning = np.square(np.clip(np.rint(x / step), lowest, lowest + 15) * step - x).sum(1)
    fitted = np.square(drcli.quantize(x, 4, zero_points=True) - x).sum(1)
    assert (fitted < spanning * 1.001).all() and fitted.sum() < 0.92 * spanning.sum()


def test_random_methods_clip_nothing_under_zero_points():
    x = np.tile([-1.0, 0.3, 2.3], (4000, 1))
    values = drcli.quantize(x, 3, zero_points=True, method="stochastic", seed=0)
    np.testing.assert_allclose(values.mean(0), x[0], atol=0.02)


def test_fused_experts_have_a_scale_for_each_output_of_each():
    experts = np.random.default_rng(4).normal(size=(3, 32, 16)) * np.geomspace(1, 99, 32)[:, None]
    net = {"mlp.experts.gate_up_proj": experts, "mlp.gate.weight": experts[:, 0]}
    found = drcli.quantize(net, 4)
    steps = np.abs(experts).max(2, keepdims=True) / 7
    assert (np.abs(found["mlp.experts.gate_up_proj"] - experts) < 0.501 * steps).all()
    np.testing.assert_array_equal(found["mlp.gate.weight"], experts[:, 0])


@pytest.mark.parametrize(
    ("x", "settings", "message"),
    [
        ([[1.0, np.inf]], {}, r"weight\[0, 1\] is infinite"),
        ([[1.0]], {"bits": 1}, "from 2 to 16"),
        ([[1.0]], {"bits": 4, "step": 1}, "only one"),
        ([[1.0]], {"step": 1e-12}, "raise --step"),
        (np.float16([[65000]]), {"step": 40000}, "overflow float16"),
        ([[1e300, 1.0]], {}, "scale of weight overflows"),
        ([[3e38, -3e38]], {"zero_points": True}, "scale of weight overflows"),
        ([[1000.0, 1, 2, -1]], {}, "75% of the weights of weight would become zero"),
        ([[1e-50, 1e-50]], {}, "100% of the weights"),
        ([[0.1, 0.2]], {"step": 1}, "100% of the weights"),
        ([[1.0]], {"group_size": 0}, "--group-size must be"),
        ([[1.0]], {"group_size": 2, "step": 1}, "only one"),
        ([1.0], {}, "two or more axes"),
    ],
)
def test_refusals(x, settings, message):
    with pytest.raises(drcli.InputError, match=message):
        drcli.quantize(x, **settings)


@pytest.mark.parametrize("bits", [8, 16])
def test_codes_less_zero_points_do_not_overflow(bits):
    weights = np.random.default_rng(0).random((4, 64), np.float32) - 0.1
    parts = drcli.quantize(weights, bits, zero_points=True, codes=True)
    restored = (parts["weight"] - parts["weight_zero_point"]) * parts["weight_scale"]
    assert np.allclose(restored, weights, rtol=0, atol=2.0 ** (1 - bits))
