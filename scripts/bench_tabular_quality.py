"""Score drcli.sgd on raw tables beside the usual pipelines, on the same random splits.

    python scripts/bench_tabular_quality.py [--data FOLDER] [--quick]

--data holds titanic.csv, telco.csv.gz, adult-train.csv.gz and sonar.csv. Without them, only tables
that come with scikit-learn and a generated one are scored, and the docs are left as they are.
Nothing is timed.
"""

import warnings
from contextlib import nullcontext

import numpy as np
import pandas as pd
from benching import paragraph, parser_for, region, table
from glum import GeneralizedLinearRegressorCV
from sklearn import datasets, metrics
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import drcli

SPLITS, LARGE_ROWS = 5, 5000
FILES = {
    "Titanic": ("titanic.csv", "Survived", ["PassengerId", "Name"]),
    "Telco churn": ("telco.csv.gz", "Churn", ["customerID"]),
    "Adult": ("adult-train.csv.gz", 14, []),
    "Sonar": ("sonar.csv", 60, []),
}


def counts(rows=1500):
    rng = np.random.default_rng(0)
    region = rng.integers(0, 40, rows)
    x = pd.DataFrame(rng.normal(size=(rows, 8)) * 10).assign(region=[f"r{r}" for r in region])
    return x, rng.poisson(np.exp(x[0] / 30 - x[1] / 50 + rng.normal(0, 0.3, 40)[region]))


def cases(folder):
    """Each with its kind, and the identifiers that the peer is spared."""
    for name, (file, label, identifiers) in FILES.items() if folder else ():
        header = 0 if isinstance(label, str) else None
        x = pd.read_csv(folder / file, header=header, skipinitialspace=True)
        yield name, "classes", x.drop(columns=label), x[label], identifiers
    frames = {"return_X_y": True, "as_frame": True}
    yield "Breast cancer", "classes", *datasets.load_breast_cancer(**frames), []
    yield "Wine", "classes", *datasets.load_wine(**frames), []
    yield "Diabetes", "amounts", *datasets.load_diabetes(scaled=False, **frames), []
    yield "Generated counts", "counts", *counts(), []


def peer(kind, x):
    numeric = list(x.select_dtypes("number"))
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((numbers, numeric), remainder=levels)
    if kind == "classes":
        return make_pipeline(columns, LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000))
    if kind == "amounts":
        return make_pipeline(columns, RidgeCV(np.logspace(-3, 4, 30)))
    counter = GeneralizedLinearRegressorCV(
        family="poisson", l1_ratio=0, alphas=np.logspace(1, -4, 11)
    )
    return make_pipeline(columns, counter)


def losses(kind, x, y, identifiers, seed):
    x = x.rename(columns=str)
    stratify = y if kind == "classes" else None
    x, x_test, y, y_test = train_test_split(x, y, random_state=seed, stratify=stratify)
    ours = drcli.sgd(x, y, loss="poisson" if kind == "counts" else None, seed=seed)
    kept = x.columns.drop(identifiers)
    theirs = peer(kind, x[kept]).fit(x[kept], y)
    if kind == "classes":
        found = ours.predict_proba(x_test), theirs.predict_proba(x_test[kept])
        return [metrics.log_loss(y_test, chances) for chances in found]
    score = metrics.mean_poisson_deviance if kind == "counts" else metrics.mean_squared_error
    return [score(y_test, ours.predict(x_test)), score(y_test, theirs.predict(x_test[kept]))]


def main():
    options = parser_for(__doc__).parse_args()
    found = options.data and all((options.data / file).exists() for file, *_ in FILES.values())
    folder = options.data if found and not options.quick else None
    warnings.simplefilter("ignore")
    rows = []
    for name, kind, x, y, identifiers in cases(folder):
        splits = 1 if options.quick or len(x) > LARGE_ROWS else SPLITS
        ours, theirs = np.mean([losses(kind, x, y, identifiers, s) for s in range(splits)], axis=0)
        rows.append([name, f"{len(x):,}", ours, theirs, f"{ours / theirs - 1:+.1%}"])
    with region("tabular-quality") if folder or options.quick else nullcontext():
        paragraph(
            f"The loss on a held-out quarter, averaged over {SPLITS} splits (one above "
            f"{LARGE_ROWS:,} rows); lower is better. drcli gets the raw table. The peer gets it "
            "without identifiers, imputed, scaled and one-hot encoded: `LogisticRegressionCV` "
            "by log loss, `RidgeCV` by squared error for Diabetes, and glum by deviance for counts."
        )
        table(["Table", "Rows", "drcli", "Peer", "Difference"], rows)


if __name__ == "__main__":
    main()
