import pytest


@pytest.fixture
def streamed(cli, monkeypatch):
    """Like `cli`, but whatever can be streamed is, and in small windows."""

    def call(*arguments, **keywords):
        with monkeypatch.context() as patch:
            patch.setattr("drcli.cli.plan._SURELY_FITS", -1)
            patch.setattr("drcli.cli.plan.spare_memory", lambda: 0)
            patch.setattr("drcli.streaming.sparse.WINDOW_ENTRIES", 3000)
            patch.setattr("drcli.streaming.sparse._MOST_TRANSPOSED", 3000)
            patch.setattr("drcli.streaming.decisions._MOST_PENDING", 500)
            return cli(*arguments, **keywords)

    return call
