import numpy as np
import pytest

from drcli.training import budget


@pytest.fixture(scope="session")
def mnist(shared):
    return dict(np.load(shared / "data" / "mnist.npz"))


@pytest.fixture
def no_room(monkeypatch):
    """Rows on disk stay there, and are read in the smallest blocks."""
    monkeypatch.setattr(budget, "spare_memory", lambda: 0)
    monkeypatch.setattr(budget, "BLOCK_BYTES", 1 << 14)
