"""`drcli.sgd` and `drcli.partition`."""

import os
from dataclasses import replace
from typing import Any, Literal

from drcli.api import samples
from drcli.api.fitting import Trainer, check_options, settings_for
from drcli.api.model import Model, schema_of
from drcli.api.samples import ColumnList, Series
from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats.samples import Request
from drcli.options import resolve_threads
from drcli.training import groups
from drcli.training.request import Hooks


def sgd(
    x: Any,
    y: Any = None,
    *,
    label_column: str | int | None = None,
    index: ColumnList = None,
    columns: ColumnList = None,
    categorical: ColumnList = None,
    weights: Any = None,
    offset: Any = None,
    test: Any = None,
    test_labels: Any = None,
    test_offset: Any = None,
    folds: int | None = None,
    loss: str | None = None,
    l2: float | Literal["auto"] | None = None,
    l1: float | Literal["auto"] | None = None,
    intercept: bool | None = None,
    init: Model | str | os.PathLike[str] | None = None,
    partition: str = "random",
    epochs: float | None = None,
    rate: float | None = None,
    batch: int | None = None,
    target_loss: float | None = None,
    target_accuracy: float | None = None,
    update: str = "gradient",
    momentum: float = 0.0,
    plain: bool = False,
    seed: int | None = None,
    threads: int | None = None,
) -> Model:
    """Fit a linear model with lock-free threads. Raw data needs no encoding, scaling or tuning.

    It minimises mean loss + l2/2 ‖w‖² + l1 ‖w‖₁.

    Parameters
    ----------
    x : array, sparse array or data frame
        Samples in rows. In a pandas or Polars frame, text is categories, gaps are filled and
        flagged, and identifiers are left out. An array may stay on disk, like an HDF5 dataset.
    y : array, Series or str
        A label for each sample, or the name of their column. A pandas Series is matched by its
        index, and the frame's column of the same name is no feature.
    label_column : str or int, optional
        Instead of `y`: the column of labels, by name or by position from 1.
    index, columns : str or list, optional
        A frame's columns that only name the rows, and those that are features (default: the rest).
    categorical : str or list, optional
        A frame's columns of numbers that are categories.
    weights, offset : array, Series or str, optional
        Each sample's weight, and a known term of its score, in the forms of `y`.
    test, test_labels, test_offset : optional
        Held-out samples to score, in the forms of `x`, `y` and `offset`; see `Model.test`.
    folds : int, optional
        Also score by cross-validation with so many folds; see `Model.folds`.
    loss : {"squared", "poisson", "logistic", "hinge", "softmax"}, optional
        By default chosen from the labels.
    l2, l1 : float or "auto", optional
        A number applies to the weights in the data's own units. "auto" chooses by validation, on
        standardized features. `l2` is "auto" unless there is `l1`, `plain`, `target_loss`
        or `init`.
    intercept : bool, default True
        Whether to fit an intercept, which is never penalised.
    init : Model or path, optional
        Go on from this model or its file, by default with its loss, penalties and intercept.
    partition : {"random", "correlation", "none"}
        How the threads share the samples.
    epochs : float, optional
        Pass over the samples at most so many times.
    rate : float, optional
        The first step size: on scaled features, or with `plain` on the raw ones.
    batch : int, optional
        The samples in one step.
    target_loss, target_accuracy : float, optional
        Stop at this training loss, or at this accuracy on `test`.
    update : {"gradient", "sign", "stochastic-sign", "dependent-sign"}
        The kind of step.
    momentum : float
        For sign updates: the share of the last direction to keep.
    plain : bool
        The poster's algorithm: one sample a step, a constant rate, no preconditioner.
    seed : int, optional
        With one thread, the same seed gives the same model.
    threads : int, optional
        By default, all that the job may use.

    Returns
    -------
    Model
        Its `training` tells how the run went and why it ended.

    Examples
    --------
    >>> import drcli, pandas as pd
    >>> frame = pd.DataFrame({"colour": ["red", "blue"] * 6, "size": range(12)})
    >>> frame["price"] = 0.5 + 2 * frame["size"] + 10 * (frame["colour"] == "red")
    >>> model = drcli.sgd(frame, "price", seed=0)
    >>> model.feature_names
    ['size', 'colour=blue', 'colour=red']
    >>> model.predict(pd.DataFrame({"size": [20], "colour": ["red"]})).round(1).tolist()
    [50.5]
    """
    check_options(loss, folds)
    if init is not None and not isinstance(init, Model):
        init = Model.load(init)
    objective = {"l2": l2, "l1": l1, "intercept": intercept}
    steps = {"epochs": epochs, "rate": rate, "batch": batch, "update": update, "momentum": momentum}
    targets = {"target_loss": target_loss, "target_accuracy": target_accuracy}
    run = {"partition": partition, "plain": plain, "seed": seed, "threads": threads}
    settings = settings_for({**objective, **steps, **targets, **run}, init)
    if y is not None and label_column is not None:
        raise InputError("y and label_column both give the labels; leave one out")
    if test is None and (test_labels is not None or test_offset is not None):
        raise InputError("test_labels and test_offset need test, the samples that they belong to")
    request = Request(
        "train",
        samples.selection(index, columns),
        categorical=samples.as_option(categorical),
        like=schema_of(init) if init else None,
        threads=resolve_threads(threads),
    )
    labels = label_column if y is None else y
    data = samples.dataset(x, request, {"labels": labels, "weights": weights, "offset": offset})
    held_out = None
    if test is not None:
        request = replace(request, purpose="test", like=data.schema)
        held_out = samples.dataset(test, request, {"labels": test_labels, "offset": test_offset})
        held_out = replace(held_out, name="the test data", sources={})
    trainer = Trainer(data, held_out, loss, folds, init, settings, Hooks())
    return trainer.cross_validate(trainer.score_test(trainer.train()))


def partition(
    x: Any,
    parts: int = 4,
    *,
    method: str = "lloyd",
    label_column: str | int | None = None,
    index: ColumnList = None,
    columns: ColumnList = None,
    categorical: ColumnList = None,
    seed: int | None = None,
    threads: int | None = None,
) -> "Array | Series":
    """Split samples into groups of equal size whose members have large inner products.

    Parameters
    ----------
    x : array, sparse array or data frame
        Samples in rows. A frame's columns become features as in `sgd`.
    parts : int
        The number of groups, whose sizes differ by at most one.
    method : {"lloyd", "greedy", "random"}
        "lloyd" is the best, in linear time; "greedy" is the poster's, in quadratic time.
    label_column : str or int, optional
        A frame's column of labels, to leave out.
    index, columns, categorical : str or list, optional
        As for `sgd`.
    seed : int, optional
        The same seed gives the same groups.
    threads : int, optional
        By default, all that the job may use.

    Returns
    -------
    ndarray or Series
        Each sample's group, from 0; for a frame, a Series with the frame's index.

    Examples
    --------
    >>> import drcli
    >>> groups = drcli.partition([[5, 0], [0, 4], [4, 1], [1, 5]], 2, seed=0)
    >>> bool(groups[0] == groups[2] != groups[1] == groups[3])
    True
    """
    groups.check_options(parts, method)
    request = Request(
        "partition",
        samples.selection(index, columns),
        categorical=samples.as_option(categorical),
        threads=resolve_threads(threads),
    )
    data = samples.dataset(x, request, {"labels": label_column})
    with data.errors_located():
        found = groups.partition(data.x, parts, method=method, seed=seed, threads=threads)
    return samples.series_like(x, found, "group")
