"""The options of `drcli sgd`."""

from typing import Annotated, Any

from typer import Option

from drcli.cli.options import OUTPUT_PANEL
from drcli.cli.samples import DATA_PANEL

MODEL_PANEL = "Model"
TRAINING_PANEL = "Training (none is needed)"


def _option(name: str, metavar: str | None, panel: str, help: str, *choices: str) -> Any:
    complete = (lambda: list(choices)) if choices else None
    return Option(name, metavar=metavar, help=help, rich_help_panel=panel, autocompletion=complete)


Labels = Annotated[
    str | None,
    _option(
        "--labels",
        "FILE[::KEY]",
        DATA_PANEL,
        "The labels, unless DATA has its own: svmlight, or X and y, or X_train and y_train.",
    ),
]
Test = Annotated[
    str | None,
    _option(
        "--test",
        "FILE[::KEY]",
        DATA_PANEL,
        "Held-out samples to score. Default: X_test and y_test, if DATA has them.",
    ),
]
TestLabels = Annotated[
    str | None, _option("--test-labels", "FILE[::KEY]", DATA_PANEL, "The held-out labels.")
]

Loss = Annotated[
    str | None,
    _option(
        "--loss",
        "L",
        MODEL_PANEL,
        "squared, logistic, hinge or softmax. Default: chosen from the labels.",
        *("squared", "logistic", "hinge", "softmax"),
    ),
]
L2 = Annotated[
    float | None, _option("--l2", "A", MODEL_PANEL, "Add A/2 ‖w‖² to the mean loss. Default: 0.")
]
L1 = Annotated[
    float | None, _option("--l1", "A", MODEL_PANEL, "Add A ‖w‖₁ to the mean loss. Default: 0.")
]
NoIntercept = Annotated[bool, _option("--no-intercept", None, MODEL_PANEL, "Fit no intercept.")]
Init = Annotated[
    str | None,
    _option(
        "--init",
        "MODEL",
        MODEL_PANEL,
        "Go on from a model, by default with its loss and penalties.",
    ),
]

Partition = Annotated[
    str,
    _option(
        "--partition",
        "P",
        TRAINING_PANEL,
        "How the threads share the samples: random, correlation, or none (each draws from all).",
        *("random", "correlation", "none"),
    ),
]
Epochs = Annotated[
    float | None,
    _option("--epochs", "E", TRAINING_PANEL, "Pass over the samples at most E times."),
]
Rate = Annotated[
    float | None,
    _option(
        "--rate",
        "R",
        TRAINING_PANEL,
        "The first step size: on scaled features, or with --plain on the raw ones.",
    ),
]
Batch = Annotated[int | None, _option("--batch", "B", TRAINING_PANEL, "Samples in one step.")]
TargetLoss = Annotated[
    float | None,
    _option(
        "--target-loss", "L", TRAINING_PANEL, "Stop at this training loss; exit 1 if it is missed."
    ),
]
TargetAccuracy = Annotated[
    float | None,
    _option(
        "--target-accuracy",
        "A",
        TRAINING_PANEL,
        "Stop at this test accuracy, such as 0.92; exit 1 if it is missed. For benchmarks.",
    ),
]
Update = Annotated[
    str,
    _option(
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
    _option(
        "--momentum",
        "M",
        TRAINING_PANEL,
        "For sign updates: the share of the last direction to keep, such as 0.9.",
    ),
]
Plain = Annotated[
    bool,
    _option(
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
