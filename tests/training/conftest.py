import numpy as np
import pytest


@pytest.fixture(scope="session")
def mnist(shared):
    return dict(np.load(shared / "data" / "mnist.npz"))
