"""A model's predictions for the study's validation queries, for users' own scores and blends."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpo.config.parameters import ModelParams
from hpo.data.dataset import PAD_INDEX
from hpo.errors import HpoError
from hpo.inference.argument_names import PARAMETER_NAMES
from hpo.inference.scales import resolve_scales
from hpo.io.atomic import atomic_write_text
from hpo.io.csv_writer import write_rows
from hpo.scoring.base import PredictionType
from hpo.storage.cache import CacheDirectory
from hpo.study.output_paths import check_output_path, get_input_paths
from hpo.study.reader import StudyReader
from hpo.tasks.recommendation import RecommendationTask
from hpo.tasks.tabular import ClassificationTask


class OutOfFoldPredictor:
    """Keeps the queries and the cache open from one model to the next."""

    def __init__(self, study: StudyReader) -> None:
        self._study = study
        self._objective = study.data.make_objective(CacheDirectory(study.cache))

    def predict_frame(self, given: Mapping[str, Any] | ModelParams | None) -> pd.DataFrame:
        """Return a row for each query, with its `id`, `fold`, `truth` and `prediction`."""
        objective, params = self._objective, self._resolve_params(given)
        objective.check_params(params)
        task = objective.task

        def predict_queries(prediction_type: PredictionType) -> np.ndarray:
            return objective.predict(params, prediction_type).values

        columns: dict[str, Any]
        if isinstance(task, RecommendationTask):
            columns = {
                "truth": self._held_out_names,
                "prediction": self._decode_items(predict_queries(PredictionType.RANKING)),
            }
        elif isinstance(task, ClassificationTask):
            columns = {
                "truth": task.typed_labels[objective.y_true],
                "prediction": task.typed_labels[predict_queries(PredictionType.LABEL)],
            }
            names = (f"probability_{label}" for label in task.labels)
            columns |= zip(names, predict_queries(PredictionType.PROBABILITIES).T, strict=True)
        else:
            columns = {
                "truth": objective.y_true,
                "prediction": predict_queries(PredictionType.VALUE),
            }
        return self._query_frame.assign(**columns)

    def score_model(self, given: Mapping[str, Any] | ModelParams) -> tuple[ModelParams, float]:
        """Return the model with the `given` parameters, and the score that its trial would have."""
        params = self._resolve_params(given)
        self._objective.check_params(params)
        ((score, attributes),) = self._objective.evaluate([params])
        if score is None:
            raise HpoError(f"{attributes['error']}. Give other params.")
        return params, score

    @cached_property
    def _query_frame(self) -> pd.DataFrame:
        task, split = self._objective.task, self._objective.split
        # In a split without folds, each query's group is a fold of its own.
        folds = split.query_folds if split.has_folds else task.groups[split.rows]
        ids = self._study.data.schema.restore_ids(task.train.ids[split.rows])
        return pd.DataFrame({"id": ids, "fold": folds})

    @cached_property
    def _held_out_names(self) -> list[list[str]]:
        return self._decode_items(self._objective.split.hidden)

    def _decode_items(self, items: np.ndarray) -> list[list[str]]:
        """Return the names of (queries, top) padded item indices."""
        names = np.array(self._objective.task.train.columns, object)[items].tolist()
        item_counts = (items != PAD_INDEX).sum(axis=1).tolist()
        return [row[:count] for row, count in zip(names, item_counts, strict=True)]

    def _resolve_params(self, given: Mapping[str, Any] | ModelParams | None) -> ModelParams:
        """An omitted parameter has the value that the space pins, or else its default."""
        if given is None:
            return self._study.params()
        if isinstance(given, ModelParams):
            return given
        spec = self._objective.catalog.spec
        given = {PARAMETER_NAMES.get(name, name): value for name, value in given.items()}
        explicit = {name: spec.validate_value(name, value) for name, value in given.items()}
        # A distance and its scale are one parameter, so giving either overrides both.
        overridden = {spec.scales.get(name, name) for name in explicit}
        pinned = {
            name: dimension.values[0]
            for name, dimension in self._study.definition.dimensions.items()
            if dimension.size == 1 and spec.scales.get(name, name) not in overridden
        }
        return resolve_scales(self._objective, pinned | explicit)


def write_out_of_fold(study: StudyReader, path: Path, trial: int | None) -> int:
    """Write a trial's frame as CSV, with lists as JSON, and return the number of rows."""
    check_output_path(path, get_input_paths(study))
    frame = OutOfFoldPredictor(study).predict_frame(study.params(trial))
    rows = (map(_format_cell, row) for row in frame.itertuples(index=False))
    with atomic_write_text(path) as file:
        write_rows(file, list(frame.columns), rows)
    return len(frame)


def _format_cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
