"""`drcli.sklearn`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator

from drcli.sklearn import Classifier, Regressor
from tests.training.test_model import CHURN


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [Classifier(), Regressor()], ids=repr)
def test_estimator_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def test_a_grid_search_over_a_pipeline():
    x = np.random.default_rng(0).normal(size=(90, 2))
    pipeline = make_pipeline(PolynomialFeatures(), Regressor(random_state=0))
    grid = {"polynomialfeatures__degree": [1, 2], "regressor__l2": ["auto", 10.0]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(x, x[:, 0] * x[:, 1])
    assert search.best_params_ == {"polynomialfeatures__degree": 2, "regressor__l2": "auto"}
    assert search.best_score_ > 0.999


def test_a_raw_frame_needs_no_pipeline():
    x = pd.read_csv(CHURN)
    y = x.pop("churned")
    search = GridSearchCV(Classifier(random_state=0), {"l2": [0.01, 1e4]}, cv=3, scoring="roc_auc")
    assert search.fit(x, y).best_score_ > 0.8
    assert "payment=invoice" in search.best_estimator_.model_.feature_names
