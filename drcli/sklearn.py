"""scikit-learn estimators that train with `drcli.sgd`. They need the extra `sklearn`."""

from typing import Any, Literal, Self

import numpy as np

from drcli.api.model import Model, predictions
from drcli.api.training import sgd
from drcli.arrays import Array, is_sparse
from drcli.frames import is_frame
from drcli.training.metrics import probabilities
from drcli.training.request import sample_vector
from drcli.training.samples import LARGEST

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
    from sklearn.utils import check_random_state, column_or_1d
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "drcli.sklearn needs scikit-learn 1.6 or later; pip install 'drcli[sklearn]'"
    ) from error

Penalty = float | Literal["auto"] | None
_ARRAYS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32, np.uint8]}
_MOST_MERGED_ENTRIES = 1 << 18


def _without_copies(x: Any, y: Array, weights: Array | None) -> tuple[Any, Array, Array | None]:
    """In scikit-learn a weight of k means k copies, so both must choose the same penalty.

    Copies become one weighted row, in a fixed order, and cannot fall into different folds. Rows
    that may be equal by chance, with no fractional feature to tell the others apart, are left.
    """
    given = np.ones(len(y)) if weights is None else weights
    if x.shape[0] * x.shape[1] > _MOST_MERGED_ENTRIES or not given.any():
        return x, y, weights
    used = np.flatnonzero(given)
    labels = np.unique(y, return_inverse=True)[1]
    rows = np.column_stack([x.toarray() if is_sparse(x) else x, labels])[used]
    distinct, firsts, places = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    all_differ = np.diff(np.sort(distinct, axis=0), axis=0).all(axis=0)
    if not (all_differ & (distinct % 1).any(axis=0)).any():
        return x, y, weights
    return x[used[firsts]], y[used[firsts]], np.bincount(places.reshape(-1), given[used])


class _Linear(BaseEstimator):  # type: ignore[misc]
    model_: Model

    def __init__(
        self,
        loss: str | None = None,
        *,
        l2: Penalty = None,
        l1: Penalty = None,
        fit_intercept: bool = True,
        categorical: Any = None,
        epochs: float | None = None,
        random_state: Any = None,
        threads: int | None = None,
    ) -> None:
        self.loss, self.l2, self.l1, self.fit_intercept = loss, l2, l1, fit_intercept
        self.categorical, self.epochs = categorical, epochs
        self.random_state, self.threads = random_state, threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, x: Any, y: Any, weights: Any) -> tuple[Any, Array, Array | None]:
        """A frame stays raw, so that its text and gaps are encoded as `drcli.sgd` does it."""
        if is_frame(x):
            validate_data(self, x, y, skip_check_array=True)
            y = column_or_1d(y, warn=True)
        else:
            x, y = validate_data(self, x, y, **_ARRAYS, y_numeric=is_regressor(self))
        if not is_regressor(self):
            check_classification_targets(y)
        weights = sample_vector(weights, "weight", len(y), 0, LARGEST[8])
        return (x, y, weights) if is_frame(x) else _without_copies(x, y, weights)

    def _train(self, x: Any, y: Array, loss: str, weights: Array | None) -> None:
        self.model_ = sgd(
            x,
            y,
            categorical=self.categorical,
            weights=weights,
            loss=loss,
            l2=self.l2,
            l1=self.l1,
            intercept=self.fit_intercept,
            epochs=self.epochs,
            seed=int(check_random_state(self.random_state).randint(2**31)),
            threads=self.threads,
        )

    def _scores(self, x: Any) -> Array:
        check_is_fitted(self)
        if is_frame(x) and self.model_.schema and self.model_.schema.encoding:
            validate_data(self, x, reset=False, skip_check_array=True)
        else:
            x = validate_data(self, x, reset=False, **_ARRAYS)
        return self.model_.scores(x, threads=self.threads)


class Classifier(ClassifierMixin, _Linear):  # type: ignore[misc]
    """A linear classifier that needs no scaling and chooses its own penalty.

    Parameters
    ----------
    loss : {"logistic", "softmax", "hinge"}, optional
        By default logistic for two classes, and softmax for more.
    l2, l1 : float or "auto", optional
        The penalties, as for `drcli.sgd`. By default `l2` is chosen by validation.
    fit_intercept : bool
        Whether to fit an intercept.
    categorical : str or list, optional
        A frame's columns of numbers that are categories.
    epochs : float, optional
        Pass over the samples at most so many times.
    random_state : int or RandomState, optional
        Gives the seed. With one thread, it reproduces the model.
    threads : int, optional
        By default, all that the job may use.

    Attributes
    ----------
    classes_, coef_, intercept_ : ndarray
        As in scikit-learn's linear classifiers.
    model_ : drcli.Model
        The model itself, to `save` or for its `feature_names`.

    Examples
    --------
    >>> from drcli.sklearn import Classifier
    >>> x, y = [[0], [1], [2], [7], [8], [9]], ["low"] * 3 + ["high"] * 3
    >>> Classifier(random_state=0).fit(x, y).predict([[1], [10]]).tolist()
    ['low', 'high']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of `X`, their classes `y` and their weights, and return self."""
        x, y, weights = self._validated(X, y, sample_weight)
        self.classes_ = np.unique(y)
        if len(self.classes_) == 1:
            raise ValueError("y has only one class; training needs at least two")
        default = "logistic" if len(self.classes_) == 2 else "softmax"
        if self.loss not in (None, "logistic", "softmax", "hinge"):
            raise ValueError(f"loss must be logistic, softmax or hinge, not {self.loss!r}")
        self._train(x, y, self.loss or default, weights)
        self.coef_, self.intercept_ = self.model_.coef, self.model_.intercept
        return self

    def predict(self, X: Any) -> Array:
        """The class of each row of `X`."""
        scores = self._scores(X)
        found: Array = self.classes_[predictions(self.model_, scores)]
        return found

    def decision_function(self, X: Any) -> Array:
        """The scores of each row of `X`: for two classes, the one in favour of the second."""
        scores = self._scores(X)
        if scores.shape[1] == 2:
            scores = np.diff(scores)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @available_if(lambda self: self.loss != "hinge")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, for each row of `X`."""
        scores = self._scores(X)
        return probabilities(self.model_.loss, scores)


class Regressor(RegressorMixin, _Linear):  # type: ignore[misc]
    """A linear model of amounts or counts that needs no scaling and chooses its own penalty.

    Parameters
    ----------
    loss : {"squared", "poisson"}, optional
        By default squared.
    l2, l1, fit_intercept, categorical, epochs, random_state, threads
        As for `Classifier`.

    Attributes
    ----------
    coef_ : ndarray
        One for each feature.
    intercept_ : float
        The intercept.
    model_ : drcli.Model
        The model itself, to `save` or for its `feature_names`.

    Examples
    --------
    >>> from drcli.sklearn import Regressor
    >>> Regressor(l2=0).fit([[0], [1], [2]], [1, 3, 5]).predict([[10]]).round(2)
    array([21.])
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of `X`, their amounts `y` and their weights, and return self."""
        x, y, weights = self._validated(X, y, sample_weight)
        if self.loss not in (None, "squared", "poisson"):
            raise ValueError(f"loss must be squared or poisson, not {self.loss!r}")
        self._train(x, y, self.loss or "squared", weights)
        self.coef_, self.intercept_ = self.model_.coef[0], float(self.model_.intercept[0])
        return self

    def predict(self, X: Any) -> Array:
        """The amount, or the expected count, of each row of `X`."""
        scores = self._scores(X)
        return predictions(self.model_, scores)
