"""The steps between reading samples and writing a model, for the command and for `drcli.sgd`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from drcli.api.model import Model, require_width, schema_of, score_blocks
from drcli.binding.training import LOSSES
from drcli.errors import InputError
from drcli.formats.samples import Dataset
from drcli.options import resolve_threads
from drcli.resources import require_memory
from drcli.training import labels
from drcli.training.fit import fit
from drcli.training.metrics import SCORECARD_BYTES, Metrics, Scorecard, assign_folds
from drcli.training.monitor import HeldOutError
from drcli.training.record import Fit, FitOutcome
from drcli.training.request import Data, Hooks, Settings


def check_options(loss: str | None, folds: int | None) -> None:
    if loss not in (None, *LOSSES):
        raise InputError(f"--loss must be one of {', '.join(LOSSES)}, not {loss!r}")
    if folds is not None and not (isinstance(folds, Integral) and folds >= 2):
        raise InputError(f"--folds must be a whole number, 2 or more, not {folds!r}")


def settings_for(options: Mapping[str, Any], init: Model | None) -> Settings:
    """`options` are fields of Settings. One that is None has its default, or that of `init`."""
    given = {name: value for name, value in options.items() if value is not None}
    if init is None:
        return Settings(**given)
    standardized = tuple(name for name in init.standardized if name not in given)
    inherited: dict[str, Any] = {"l2": init.l2, "l1": init.l1, "intercept": init.fit_intercept}
    return Settings(**inherited | given, standardized=standardized)


@dataclass(frozen=True)
class Trainer:
    """Call `train`, then pass its model through `score_test` and `cross_validate`."""

    data: Dataset
    test: Dataset | None
    loss: str | None
    folds: int | None
    init: Model | None
    settings: Settings
    hooks: Hooks

    def train(self) -> Model:
        data, test, init = self.data, self._test_data, self.init
        if self.folds and self.folds > data.count:
            raise InputError(
                f"{data.count:,} samples cannot fill {self.folds:,} folds; lower --folds"
            )
        found = self._fit(self._training_data, self.settings, test)
        schema = data.schema
        if init is None:
            class_names = labels.spellings(self._labels, self._training_data.targets)
            return replace(self._model(found), schema=schema, class_names=class_names)
        if not schema.names and schema.index_base is None:
            schema = replace(schema_of(init), roles={**schema_of(init).roles, **schema.roles})
        return replace(self._model(found), schema=schema, class_names=init.class_names)

    def score_test(self, model: Model) -> Model:
        """Add `test`. A run that was stopped gives what it has, without another pass."""
        held_out, training = self._test_data, model.training
        if not (self.test and held_out and training) or self.hooks.world.rank > 0:
            return model
        if training.outcome == FitOutcome.STOPPED:
            return replace(
                model, test=Metrics(training.test_loss or np.nan, training.test_accuracy)
            )
        card = Scorecard(held_out.targets, held_out.sample_weights)
        for rows, scores in score_blocks(model, self.test, self._threads, len(model.coef)):
            card.add(rows, scores)
        return replace(model, test=card.metrics())

    def cross_validate(self, model: Model) -> Model:
        """Add `folds`. Each fold chooses its own penalty, so none has seen what it is scored on."""
        whole, training = self._training_data, model.training
        if not (self.folds and training) or training.outcome == FitOutcome.STOPPED:
            return model
        fold_of = assign_folds(whole.targets, self.folds, training.seed)
        weights = 1.0 if whole.sample_weights is None else whole.sample_weights
        settings = replace(self.settings, seed=training.seed, target_accuracy=None)
        card = Scorecard(whole.targets, whole.sample_weights)
        for fold in range(self.folds):
            others = whole._replace(sample_weights=weights * (fold_of != fold))
            found = self._fit(others, settings, None)
            if found.training.outcome == FitOutcome.STOPPED:
                return replace(model, training=replace(training, outcome=FitOutcome.STOPPED))
            fitted = self._model(found)
            for rows, scores in score_blocks(fitted, self.data, self._threads, len(model.coef)):
                held = np.flatnonzero(fold_of[rows] == fold)
                card.add(rows.start + held, scores[held])
        return replace(model, folds=card.metrics())

    @property
    def _threads(self) -> int:
        return resolve_threads(self.settings.threads)

    @cached_property
    def _labels(self) -> labels.SampleLabels:
        return labels.as_labels(self.data.values["labels"], self.data.count)

    @cached_property
    def _training_data(self) -> Data:
        data, init, loss = self.data, self.init, self.loss
        if self.hooks.watch_memory:
            scored = max(data.count if self.folds else 0, self.test.count if self.test else 0)
            need = labels.LABEL_BYTES * data.count + SCORECARD_BYTES * scored
            require_memory(need, "preparing the labels")
        if init and loss not in (None, init.loss):
            raise InputError(f"the model of --init has {init.loss} loss; leave out --loss {loss}")
        with data.errors_located():
            if init:
                require_width(init, data.schema.features)
                targets = labels.encode_like(self._labels, init.loss, init.classes)
            else:
                targets = labels.encode(self._labels, loss)
        return Data(data.x, targets, data.numbers("weights"), data.numbers("offset"))

    @cached_property
    def _test_data(self) -> Data | None:
        training, test = self._training_data.targets, self.test
        if test is None:
            return None
        with test.errors_located():
            given = labels.as_labels(test.values["labels"], test.count)
            targets = labels.encode_held_out(given, training)
        return Data(test.x, targets, test.numbers("weights"), test.numbers("offset"))

    def _fit(self, data: Data, settings: Settings, test: Data | None) -> Fit:
        start = self.init.weights if self.init else None
        is_fold = data is not self._training_data  # whose time counts as scoring
        hooks = self.hooks._replace(stopwatch=None) if is_fold else self.hooks
        try:
            return fit(data, settings, test=test, init=start, hooks=hooks)
        except HeldOutError as error:
            raise (self.test.located(error.cause) if self.test else error) from None
        except InputError as error:
            raise self.data.located(error) from None

    def _model(self, found: Fit) -> Model:
        targets, training = self._training_data.targets, found.training
        weights, encoding = found.weights, self.data.schema.encoding
        if encoding and self.settings.intercept and not (training.l2 or training.l1 or self.init):
            weights = encoding.centred(weights)
        return Model(
            coef=weights[:-1].T.copy(),
            intercept=weights[-1].copy(),
            loss=targets.loss,
            classes=targets.classes,
            training=training,
            notes=tuple(self.data.notes),
            l2=training.l2,
            l1=training.l1,
            standardized=training.standardized,
            fit_intercept=self.settings.intercept,
        )
