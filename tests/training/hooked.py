"""Train as the command does: with hooks, which `drcli.sgd` does not take."""

from drcli.api import samples
from drcli.api.fitting import Trainer, settings_for
from drcli.formats.samples import Request
from drcli.training.request import Hooks


def sgd_with_hooks(x, y, *, loss=None, init=None, test=None, test_labels=None, **options):
    hooks = Hooks(**{name: options.pop(name) for name in Hooks._fields if name in options})
    given = {"labels": y, **{role: options.pop(role, None) for role in ("weights", "offset")}}
    data = samples.dataset(x, Request("train"), given)
    if test is not None:
        test = samples.dataset(test, Request("test"), {"labels": test_labels})
    return Trainer(data, test, loss, None, init, settings_for(options, init), hooks).train()
