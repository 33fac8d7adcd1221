import numpy as np
import pytest

SHAPES = {
    "embed.weight": (20, 6),
    "conv.weight": (8, 6, 3, 3),
    "bn.weight": (8,),
    "mix.weight": (12, 8, 1, 1),
    "fc.weight": (10, 12),
    "fc.bias": (10,),
}


@pytest.fixture
def net():
    """A small state dict. Its weights are conv, mix and fc: 648 in all."""
    random = np.random.default_rng(0)
    tensors = {name: random.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
    return tensors | {"bn.num_batches_tracked": np.array(7)}
