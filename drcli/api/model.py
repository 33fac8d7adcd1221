"""A trained linear model: its predictions, and its file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from drcli.api import samples
from drcli.api.samples import ColumnList, Frame, Series
from drcli.arrays import Array
from drcli.binding import training as native
from drcli.errors import InputError
from drcli.formats import model as model_file
from drcli.formats.output import Output
from drcli.formats.samples import Dataset, Request, Schema
from drcli.formats.source import Location
from drcli.options import resolve_threads
from drcli.training.losses import best_classes
from drcli.training.metrics import Metrics, probabilities
from drcli.training.record import Training
from drcli.training.rows import SampleRows

_LONGEST_REPEATED_BYTES = 1024  # a longer class name is shared between predictions, not copied


@dataclass(frozen=True, eq=False)
class Model:
    """A linear model, as `drcli.sgd` returns it and `drcli sgd` writes it.

    The scores are `features @ coef.T + intercept`, plus the offset if there is one.

    Attributes
    ----------
    coef : ndarray
        Outputs × features, in the data's own units; see `feature_names`.
    intercept : ndarray
        One for each output.
    loss : str
        "squared", "poisson", "logistic", "hinge" or "softmax".
    classes : ndarray or None
        A classifier's labels, sorted. With one output, a score above 0 means `classes[1]`.
    training : Training or None
        How the run went: its `outcome`, `train_loss`, `history` and `validation`. Not saved.
    test, folds : Metrics or None
        The `loss`, `accuracy`, `auc` and `r2` on test data, and by cross-validation. Not saved.
    notes : tuple of str
        What was made of a frame, such as the columns that were left out. Not saved.
    l2, l1 : float
        The penalties, as given or as chosen.
    standardized : tuple of str
        The penalties that apply to standardized features: those chosen by validation.
    fit_intercept : bool
        Whether the intercept was fitted.
    class_names : ndarray or None
        How a table spelled classes that are numbers, such as "+1".
    schema : Schema or None
        The way from a table's columns to the features.

    Examples
    --------
    >>> import drcli
    >>> model = drcli.sgd([[0.0], [1.0], [2.0]], [0.5, 2.5, 4.5], l2=0)
    >>> model.coef.round(3), model.intercept.round(3)
    (array([[2.]]), array([0.5]))
    """

    coef: Array
    intercept: Array
    loss: str
    classes: Array | None = None
    training: Training | None = field(default=None, repr=False)
    test: Metrics | None = field(default=None, repr=False)
    folds: Metrics | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    l2: float = 0.0
    l1: float = 0.0
    standardized: tuple[str, ...] = field(default=(), repr=False)
    fit_intercept: bool = field(default=True, repr=False)
    class_names: Array | None = field(default=None, repr=False)
    schema: Schema | None = field(default=None, repr=False)

    @property
    def weights(self) -> Array:
        """(features + 1) × outputs, the intercept last."""
        return np.ascontiguousarray(np.vstack([self.coef.T, self.intercept]), np.float64)

    @property
    def feature_names(self) -> list[str] | None:
        """A name for each column of `coef`, such as "age" or "plan=basic", if the data had any."""
        names = schema_of(self).feature_names
        return None if names is None else list(names)

    def predict(
        self,
        x: Any,
        *,
        offset: Any = None,
        index: ColumnList = None,
        columns: ColumnList = None,
        threads: int | None = None,
    ) -> Array | Series:
        """Predict each sample's class, amount or expected count.

        Parameters
        ----------
        x : array, sparse array or data frame
            Samples in rows. A frame's columns are found by name and may be raw, with text, gaps
            and levels that training never met.
        offset : str, array or Series, optional
            A known term of each score, or its column. By default the column that training used;
            "none" gives 0.
        index, columns : str or list, optional
            For a model without column names: the columns that are no features, or those that are.
        threads : int, optional
            By default, all that the job may use.

        Returns
        -------
        ndarray or Series
            One label or value for each sample; for a frame, a Series with the frame's index.

        Examples
        --------
        >>> import drcli, pandas as pd
        >>> frame = pd.DataFrame({"plan": ["a", "b"] * 10, "left": ["no", "yes"] * 10})
        >>> model = drcli.sgd(frame, "left", seed=0)
        >>> model.predict(pd.DataFrame({"plan": ["b", "a"]}, index=["Kim", "Lee"])).to_dict()
        {'Kim': 'yes', 'Lee': 'no'}
        """
        scores = self.scores(x, offset=offset, index=index, columns=columns, threads=threads)
        classes = self.classes
        if classes is not None and classes.itemsize > _LONGEST_REPEATED_BYTES:
            classes = classes.astype(object)
        found = predictions(self, scores)
        name = schema_of(self).roles.get("labels") or "prediction"
        return samples.series_like(x, found if classes is None else classes[found], name)

    def predict_proba(
        self,
        x: Any,
        *,
        offset: Any = None,
        index: ColumnList = None,
        columns: ColumnList = None,
        threads: int | None = None,
    ) -> Array | Frame:
        """Predict the probability of each class, for logistic and softmax loss.

        Parameters
        ----------
        x, offset, index, columns, threads
            As for `predict`.

        Returns
        -------
        ndarray or data frame
            Samples × `classes`; for a frame, a frame with a column for each class.

        Examples
        --------
        >>> import drcli
        >>> model = drcli.sgd([[0]] * 4 + [[1]] * 4, [0, 0, 0, 1, 0, 1, 1, 1], l2=0)
        >>> model.predict_proba([[1]]).round(2)
        array([[0.25, 0.75]])
        """
        require_probabilities(self)
        scores = self.scores(x, offset=offset, index=index, columns=columns, threads=threads)
        found = probabilities(self.loss, scores)
        return samples.frame_like(x, found, np.asarray(self.classes).tolist())

    def scores(
        self,
        x: Any,
        *,
        offset: Any = None,
        index: ColumnList = None,
        columns: ColumnList = None,
        threads: int | None = None,
    ) -> Array:
        """Compute the linear scores, before any link function.

        Parameters
        ----------
        x, offset, index, columns, threads
            As for `predict`.

        Returns
        -------
        ndarray
            Samples × outputs.

        Examples
        --------
        >>> import drcli, numpy as np
        >>> drcli.Model(np.array([[2.0, 1.0]]), np.array([0.5]), "squared").scores([[1, 3]])
        array([[5.5]])
        """
        selection, threads = samples.selection(index, columns), resolve_threads(threads)
        request = Request("predict", selection, like=schema_of(self), threads=threads)
        data = samples.dataset(x, request, {"offset": offset})
        found = [scores for _, scores in score_blocks(self, data, threads)]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `drcli predict` and `--init` read. It appears whole or not at all.

        Parameters
        ----------
        path : str or path
            The name of an npz file, which is replaced if it exists.

        Examples
        --------
        >>> import drcli, tempfile
        >>> model = drcli.sgd([[0.0], [1.0], [2.0]], [0.5, 2.5, 4.5], l2=0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/line.npz")
        ...     drcli.Model.load(f"{folder}/line.npz").predict([[10]]).round(3)
        array([20.5])
        """
        write_model(self, Output(os.fspath(path), force=True))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Model:
        """Read a file that `save` or `drcli sgd` wrote, in this or any earlier version.

        Parameters
        ----------
        path : str or path
            The name of the file.

        Returns
        -------
        Model
            Without `training`, `test` and `folds`.

        Examples
        --------
        >>> import drcli, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     drcli.sgd([[0], [1], [2], [3]], list("aabb")).save(f"{folder}/letters.npz")
        ...     drcli.Model.load(f"{folder}/letters.npz").classes.tolist()
        ['a', 'b']
        """
        return Model(**model_file.read(Location(os.fspath(path))))


def schema_of(model: Model) -> Schema:
    return model.schema or Schema(model.coef.shape[1])


def require_width(model: Model, features: int) -> None:
    if features != model.coef.shape[1]:
        raise InputError(
            f"the model takes {model.coef.shape[1]:,} features, but the data has {features:,}; "
            "give it the columns that it was trained on"
        )


def require_probabilities(model: Model) -> None:
    if model.loss not in ("logistic", "softmax"):
        raise InputError(
            f"a model with {model.loss} loss gives no probabilities; "
            "train one with --loss logistic or --loss softmax"
        )


def score_blocks(
    model: Model, data: Dataset, threads: int, width: int = 0
) -> Iterator[tuple[slice, Array]]:
    """Some rows at a time, with their scores: few, if each is to yield `width` numbers."""
    offset = data.numbers("offset")
    with data.errors_located():
        rows, weights = SampleRows.of(data.x), model.weights
        require_width(model, rows.features)
        for places, block in rows.blocks(width):
            scores = native.scores(block, weights, threads)
            if not np.isfinite(scores).all():
                rows.require_finite()
            yield places, scores if offset is None else scores + offset[places, None]


def predictions(model: Model, scores: Array) -> Array:
    """Each sample's value, or the position of its class."""
    if model.classes is not None:
        return best_classes(scores)
    with np.errstate(over="ignore"):
        return np.exp(scores[:, 0]) if model.loss == "poisson" else scores[:, 0]


def write_model(model: Model, output: Output) -> None:
    model_file.write({**vars(model), "schema": schema_of(model)}, output)
