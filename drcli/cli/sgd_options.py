"""The options of `drcli sgd`."""

from typing import Annotated

from typer import Option

from drcli.cli.options import OUTPUT_PANEL
from drcli.cli.samples import DATA_PANEL, option

MODEL_PANEL = "Model"
TRAINING_PANEL = "Training (none is needed)"


Labels = Annotated[
    str | None,
    option(
        "--labels",
        "FILE[::KEY]",
        DATA_PANEL,
        "The labels, unless DATA has its own: svmlight, or X and y, or X_train and y_train.",
    ),
]
Test = Annotated[
    str | None,
    option(
        "--test",
        "FILE[::KEY]",
        DATA_PANEL,
        "Held-out samples to score. Default: X_test and y_test, if DATA has them.",
    ),
]
TestLabels = Annotated[
    str | None, option("--test-labels", "FILE[::KEY]", DATA_PANEL, "The held-out labels.")
]
TestOffset = Annotated[
    str | None,
    option("--test-offset", "COL|FILE", DATA_PANEL, "Default: the same column as in training."),
]
Weights = Annotated[
    str | None, option("--weights", "COL|FILE", DATA_PANEL, "A weight for each sample.")
]
Folds = Annotated[
    int | None, option("--folds", "K", DATA_PANEL, "Also score by K-fold cross-validation.")
]

Loss = Annotated[
    str | None,
    option(
        "--loss",
        "L",
        MODEL_PANEL,
        "squared, poisson, logistic, hinge or softmax. Default: chosen from the labels.",
        *("squared", "poisson", "logistic", "hinge", "softmax"),
    ),
]
L2 = Annotated[
    str | None,
    option(
        "--l2",
        "A|auto",
        MODEL_PANEL,
        "Add A/2 ‖w‖² to the mean loss. Default: auto, chosen by validation; 0 with --l1.",
    ),
]
L1 = Annotated[
    str | None,
    option("--l1", "A|auto", MODEL_PANEL, "Add A ‖w‖₁, for a sparse model. Default: 0."),
]
NoIntercept = Annotated[bool, option("--no-intercept", None, MODEL_PANEL, "Fit no intercept.")]
Init = Annotated[
    str | None,
    option(
        "--init",
        "MODEL",
        MODEL_PANEL,
        "Go on from a model, by default with its loss and penalties.",
    ),
]

Partition = Annotated[
    str,
    option(
        "--partition",
        "P",
        TRAINING_PANEL,
        "How the threads share the samples: random, correlation, or none (each draws from all).",
        *("random", "correlation", "none"),
    ),
]
Epochs = Annotated[
    float | None,
    option("--epochs", "E", TRAINING_PANEL, "Pass over the samples at most E times."),
]
Rate = Annotated[
    float | None,
    option(
        "--rate",
        "R",
        TRAINING_PANEL,
        "The first step size: on scaled features, or with --plain on the raw ones.",
    ),
]
Batch = Annotated[int | None, option("--batch", "B", TRAINING_PANEL, "Samples in one step.")]
TargetLoss = Annotated[
    float | None,
    option(
        "--target-loss", "L", TRAINING_PANEL, "Stop at this training loss; exit 1 if it is missed."
    ),
]
TargetAccuracy = Annotated[
    float | None,
    option(
        "--target-accuracy",
        "A",
        TRAINING_PANEL,
        "Stop at this test accuracy, such as 0.92; exit 1 if it is missed. For benchmarks.",
    ),
]
Update = Annotated[
    str,
    option(
        "--update",
        "U",
        TRAINING_PANEL,
        "The kind of step: gradient, or sign, stochastic-sign or dependent-sign, which move each "
        "weight by -1, 0 or 1 times the rate.",
        *("gradient", "sign", "stochastic-sign", "dependent-sign"),
    ),
]
Momentum = Annotated[
    float,
    option(
        "--momentum",
        "M",
        TRAINING_PANEL,
        "For sign updates: the share of the last direction to keep, such as 0.9.",
    ),
]
Plain = Annotated[
    bool,
    option(
        "--plain",
        None,
        TRAINING_PANEL,
        "The poster's algorithm: one sample a step, a constant rate, no preconditioner.",
    ),
]

ModelOutput = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Where to write the model, an npz; - is standard output.",
        rich_help_panel=OUTPUT_PANEL,
    ),
]
Coefficients = Annotated[
    str | None,
    option("--coefficients", "FILE", OUTPUT_PANEL, "Write a table of features and coefficients."),
]
