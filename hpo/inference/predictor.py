"""The one prediction path, which every command and estimator uses."""

import logging
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from hpo.config.definition import MODEL_VERSION
from hpo.data.dataset import Arrays
from hpo.errors import HpoError
from hpo.inference.contents import ModelContents, Origin
from hpo.inference.extrapolation import get_validated_distance
from hpo.inference.options import RecommendOptions
from hpo.inference.query_reader import QueryReader
from hpo.inference.recommendations import Recommendations
from hpo.inference.serialization import deserialize_contents, serialize_contents
from hpo.inference.similar_items import SimilarItems, find_similar_items
from hpo.inference.task_outputs import TASK_OUTPUTS
from hpo.inference.templates import compute_test_fingerprint
from hpo.inference.uncertainty import load_calibration, load_conformal_scores
from hpo.models.base import Model
from hpo.models.calibration.items import add_calibration
from hpo.models.conformal import ConformalRegressor
from hpo.models.interactions import InteractionMatrix
from hpo.scoring.base import PredictionType
from hpo.splitting.holdout import get_hide_bounds
from hpo.storage.model_file import make_damaged_error, read_model_file, write_model_file

ALWAYS_HIDDEN_NOTE = (
    "This study hid {items} from every query, so its probabilities assume that some are missing. "
    "For {users} that may be complete, run a study with hide = {{ low = 0, high = 3 }}."
)

log = logging.getLogger(__name__)


class Predictor:
    """A schema and a fitted model or ensemble.

    The constructor fits the model, once. Calibration and intervals are fitted on first use.

    Each method takes a `source` of queries: a path, a DataFrame, an array, a sparse matrix or a
    parsed `Dataset`. `context` is a file or a DataFrame with their context. A query's prediction
    depends neither on the form of the source nor on the other queries in it.

    Attributes:
        ensemble: The ensemble, or None for a single trial.
        model: The ensemble, or else the trial's model.
        calibrated_model: `model`, with calibrated item probabilities where the task has items.
    """

    def __init__(self, contents: ModelContents) -> None:
        self.contents = contents
        self.schema = contents.schema
        self.params = contents.params
        self.task = contents.catalog.task
        self.outputs = TASK_OUTPUTS[self.task.name](self.task)
        self.reader = QueryReader(contents)
        self.ensemble = None
        if contents.ensemble_arrays:
            from hpo.ensemble.registry import load_ensemble

            self.ensemble = load_ensemble(contents.ensemble_arrays, contents.catalog, contents.test)
        self.model: Model = self.ensemble or contents.catalog.fit(self.params)
        calibration_loader = partial(load_calibration, contents, self.ensemble)
        self.calibrated_model = add_calibration(self.model, calibration_loader)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return the predictor in a file that `save` wrote."""
        path = Path(path)
        header, parts = read_model_file(path)
        version = header.get("model_version")
        if isinstance(version, int) and version > MODEL_VERSION:
            raise HpoError(
                f"{path} was saved by a later release: its model version is {version}, and this "
                f"one supports up to {MODEL_VERSION}. Upgrade knn-hpo."
            )
        try:
            return cls(deserialize_contents(header, parts))
        except (ValueError, LookupError, TypeError, AssertionError) as error:
            raise make_damaged_error(path) from error

    def save(self, path: str | Path) -> None:
        """Write a model file, with the calibration or the intervals already fitted."""
        test = self.contents.test
        is_test_set_used = test is not None and (
            test.context or (self.ensemble and self.outputs.ensemble_uses_test_set)
        )
        regressor = self._conformal_regressor
        fitted_contents = replace(
            self.contents,
            test=test if is_test_set_used else None,
            test_fingerprint=self.test_fingerprint,
            validated_distance=get_validated_distance(self.contents),
            load_context_table=lambda: self.reader.context_table,
            calibration=self.calibrated_model.calibration,
            conformal_scores=regressor.scores.to_arrays() if regressor else None,
        )
        write_model_file(Path(path), *serialize_contents(fitted_contents))

    @property
    def origin(self) -> Origin:
        """The study and the trial that the model came from."""
        if self.contents.origin is None:
            raise ValueError("This predictor has no origin, because it is not from a study.")
        return self.contents.origin

    @cached_property
    def test_fingerprint(self) -> Arrays | None:
        """The fingerprint of the rows that the submission template was made for, if known."""
        contents = self.contents
        if contents.test_fingerprint is None and contents.template and contents.test:
            return compute_test_fingerprint(contents.test)
        return contents.test_fingerprint

    def predict(self, source: Any, context: Any = None) -> Any:
        """Return (rows,) labels or values, or (rows, items) with 1 for each recommended item.

        The latter is a sparse matrix if the training set is one.
        """
        predictions = self.predict_encoded(source, self.task.prediction_type, context)
        return self.task.decode_predictions(predictions)

    def predict_proba(self, source: Any, context: Any = None) -> np.ndarray:
        """Return calibrated probabilities: (rows, labels), or (rows, items) of being missing."""
        self.outputs.check_probabilities()
        return self.predict_encoded(source, PredictionType.PROBABILITIES, context)

    def predict_encoded(
        self, source: Any, prediction_type: PredictionType, context: Any = None
    ) -> np.ndarray:
        """Return (rows, ...) predictions of any type, with labels and items as indices."""
        dataset = self.reader.load_dataset(source, context)
        return self.calibrated_model.predict_rows(dataset, prediction_type).values

    def predict_interval(self, source: Any, level: float = 0.9) -> np.ndarray:
        """Return (rows, 2) conformal bounds, which contain the target with probability `level`."""
        regressor = self.get_conformal_regressor()
        dataset = self.reader.load_dataset(source)
        return regressor.predict_interval(self.predict(dataset), dataset, level)

    def recommend(self, source: Any, options: RecommendOptions | None = None) -> Recommendations:
        """Rank the items that each query lacks. `source` is None with `options.seen`."""
        options = options or RecommendOptions()
        default_top = self.outputs.get_default_top()
        datasets = self.reader.iter_datasets(source, options)
        # Invalid input then raises here, before the caller has written any output.
        first_datasets = list(islice(datasets, 1))
        for dataset in first_datasets:
            self.model.check_rows(dataset)
        min_hidden_count, _ = get_hide_bounds(self.task.validation.hide)
        kind = self.schema.kind
        if options.min_probability and min_hidden_count and not self.task.train.events:
            log.info("%s", ALWAYS_HIDDEN_NOTE.format(items=kind.column_noun, users=kind.row_noun))
        explainer = self.model if options.explain else None
        datasets = chain(first_datasets, datasets)
        return Recommendations(
            self.calibrated_model, datasets, options, default_top, explainer, self.schema.encoding
        )

    def find_similar_items(self, options: RecommendOptions) -> SimilarItems:
        """Rank the items by their similarity to `options.similar_to`."""
        default_top = self.outputs.get_default_top()
        return find_similar_items(
            self.task.train, self._interactions, options, default_top, self.schema.encoding
        )

    def list_items(self, source: Any, options: RecommendOptions) -> Recommendations | SimilarItems:
        """Return what a command prints: similar items if `options` ask for them."""
        if options.similar_to is None:
            return self.recommend(source, options)
        options.check_source(source)
        return self.find_similar_items(options)

    def get_conformal_regressor(self) -> ConformalRegressor:
        """Return the estimator of prediction intervals, or raise `HpoError` if there is none."""
        if not self.outputs.has_intervals:
            raise HpoError("--interval is for regression. For labels, give --probabilities.")
        if self._conformal_regressor is None:
            raise HpoError("Intervals need a study. Use its best_model(), or hpo.load_model.")
        return self._conformal_regressor

    @cached_property
    def _interactions(self) -> InteractionMatrix:
        return InteractionMatrix(self.task.train.values)

    @cached_property
    def _conformal_regressor(self) -> ConformalRegressor | None:
        if not self.outputs.has_intervals:
            return None
        scores = load_conformal_scores(self.contents, self.ensemble)
        return ConformalRegressor(scores, self.contents.catalog, self.params) if scores else None
