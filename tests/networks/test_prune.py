import numpy as np
import pytest

import drcli

WEIGHTS = ("conv.weight", "mix.weight", "fc.weight")


def flat(tensors):
    return np.concatenate([tensors[name].ravel() for name in WEIGHTS])


@pytest.mark.parametrize("keep", [0.001, 0.1, 0.5, 1])
@pytest.mark.parametrize("ties", [False, True])
def test_magnitude_keeps_exactly_the_largest(net, keep, ties):
    net["mix.weight"] *= 3
    if ties:
        net |= {name: np.floor(net[name]) + 0.5 for name in WEIGHTS}
    before, after = flat(net), flat(drcli.prune(net, keep))
    kept = after != 0
    assert kept.sum() == round(keep * 648)
    np.testing.assert_array_equal(after[kept], before[kept])
    assert np.abs(before[kept]).min() >= np.abs(before[~kept]).max(initial=0)


@pytest.mark.parametrize("method", ["magnitude", "dependent"])
def test_budgets_are_exact(net, method):
    for seed in range(10):
        assert flat(drcli.prune(net, 0.3, method=method, masks=True, seed=seed)).sum() == 194
    masks = drcli.prune(net, 0.25, method=method, budget="layer", masks=True)
    assert [mask.mean() for mask in masks.values()] == [0.25] * 3


@pytest.mark.parametrize("method", ["dependent", "independent"])
def test_sampling_follows_capped_magnitudes_and_rescaling_undoes_it(net, method):
    net["fc.weight"] *= 5
    sizes = np.abs(flat(net)).astype(float)
    chances = drcli.sample(sizes, 194, return_probabilities=True)[1]
    draws = np.array(
        [flat(drcli.prune(net, 0.3, method=method, rescale=True, seed=s)) for s in range(150)]
    )
    assert np.abs((draws != 0).mean(0) - chances).max() < 0.17
    ratios = (draws * chances / flat(net))[draws != 0]
    np.testing.assert_allclose(ratios, 1, atol=0.05)
    assert ((draws != 0).sum(1).std() > 3) == (method == "independent")


@pytest.mark.parametrize("method", ["magnitude", "dependent", "independent"])
def test_no_unit_dies_if_asked(net, method):
    net["mix.weight"] *= 1e-6
    assert not drcli.prune(net, 0.1, method=method, masks=True, seed=0)["mix.weight"].any()
    masks = drcli.prune(net, 0.1, method=method, keep_units=True, masks=True, seed=0)
    for mask in masks.values():
        by_channel = mask.reshape(*mask.shape[:2], -1).any(2)
        assert by_channel.any(0).all() and by_channel.any(1).all()
    assert method == "independent" or flat(masks).sum() == 65
    with pytest.raises(drcli.InputError, match="raise --keep to") as refusal:
        drcli.prune(net, 0.01, method=method, keep_units=True)
    drcli.prune(net, float(str(refusal.value).split()[-3]), method=method, keep_units=True)


@pytest.mark.parametrize("method", ["magnitude", "dependent", "independent"])
def test_zeros_are_never_kept(net, method):
    once = drcli.prune(net, 0.2)
    masks = drcli.prune(once, 0.5, method=method, masks=True)
    np.testing.assert_array_equal(flat(masks), flat(once) != 0)
