"""Read a training table: one sample per row, with features and a target."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import DateOrder
from hpo.config.tasks import TaskName
from hpo.data.column_types.base import ColumnType
from hpo.data.column_types.category import CategoryColumn
from hpo.data.column_types.date import DateColumn
from hpo.data.column_types.number import NumberColumn
from hpo.data.column_types.registry import infer_column_type
from hpo.data.column_types.table import assemble_table
from hpo.data.column_types.text import TextColumn
from hpo.data.file_column import FileColumn
from hpo.data.fold_column import encode_folds
from hpo.data.frame import Frame
from hpo.data.layouts.result import ParsedFile, ReadOptions
from hpo.data.limits import check_size
from hpo.data.names import find_first_duplicate, format_names, normalize_name
from hpo.data.parsing.rules import ParsingRules
from hpo.data.schema_inference.dates import find_date_labels, infer_date_order, infer_min_year
from hpo.data.schema_inference.features import (
    EMPTY_REASON,
    find_exclusion_reason,
    reject_sentinel_values,
)
from hpo.data.schema_inference.roles import assign_roles, choose_ids, encode_groups
from hpo.errors import HpoError


class _EncodedFeature(NamedTuple):
    feature: ColumnType
    values: NDArray[np.floating]  # (rows,) or (rows, outputs)


@dataclass(frozen=True)
class TableReader:
    """Infers the features of a training table, and encodes them."""

    options: ReadOptions
    task: TaskName
    test_frame: Frame | None = None  # the first rows of the test file
    stored_features: tuple[ColumnType, ...] = ()  # their types are kept instead of inferred

    def read_table(self, full_frame: Frame) -> tuple[ParsedFile, list[ColumnType]]:
        """Return the rows that have a target, and the fitted type of each feature."""
        settings, header = self.options.settings, full_frame.header
        notes: list[str] = []
        check_size(full_frame.name, len(full_frame), len(header))
        target_column = full_frame.require_column(settings.target or "", "the target")
        frame, row_indices = self._drop_unlabeled_rows(full_frame, target_column, notes)
        roles = assign_roles(frame, self.options, counts=False)
        categorical = {
            frame.require_column(name, "named by `categorical`") for name in settings.categorical
        }
        text = self._find_declared_text(frame, {*categorical, target_column, roles.time})
        candidates = roles.values
        if settings.features is None:
            candidates = sorted({*candidates, *categorical, *text} - {target_column, roles.group})
            candidates = self._filter_by_test_columns(frame, candidates, notes)
        elif self.options.is_proposing:
            candidates = [*candidates, *sorted(text - set(candidates))]
        elif unlisted := [header[column] for column in sorted(text - set(candidates))]:
            notes.append(f"Left out {format_names(unlisted)}: in `text`, but not in `features`.")
        if roles.time is not None and roles.time not in candidates:
            candidates = [roles.time, *candidates]
        names = [header[column] for column in candidates]
        if (duplicate := find_first_duplicate(names)) is not None:
            raise HpoError(
                f"{frame.name}: the feature {names[duplicate]!r} occurs twice. Keep one."
            )

        columns = {index: FileColumn(frame, index) for index in candidates}
        types = self._choose_types(frame, columns, categorical, text)
        numeric_columns = [index for index in columns if types[index] is NumberColumn]
        if self.task == "regress":
            numeric_columns.append(target_column)
        self._resolve_numbers(frame, numeric_columns)
        date_columns = [columns[index] for index in columns if types[index] is DateColumn]
        is_date_required = roles.time is not None and types[roles.time] is DateColumn
        if not (settings.dates or is_date_required or self.stored_features):
            label_names = find_date_labels(date_columns, notes)
            types |= {header.index(name): CategoryColumn for name in label_names}
            date_columns = [column for column in date_columns if column.name not in label_names]
        date_order = settings.dates or infer_date_order(date_columns)
        min_years = self._resolve_min_years(frame, date_columns, date_order, notes)
        rules = ParsingRules(settings.missing or (), date_order)
        encoded = {}
        for index, column in columns.items():
            feature: ColumnType
            if column.name in min_years:
                feature = DateColumn(name=column.name, min_year=min_years[column.name])
            else:
                feature = types[index].fit(column, rules)
            encoded[index] = _EncodedFeature(feature, feature.encode(column, rules))

        target: np.ndarray
        if self.task == "regress":
            target = frame.parse_numbers(target_column).values
        else:
            target = frame.get_labels(target_column)
        id_column, ids = choose_ids(frame, roles, settings.id)
        if id_column is None and len(frame) < len(full_frame):
            ids = (row_indices + 1).astype(str)
        if settings.features is None:
            unused = [header[j] for j in roles.ids if j != roles.group and j not in encoded]
            if unused := [name for name in unused if name and name != settings.id]:
                notes.append(
                    f"{frame.name}: took {format_names(unused)} as ids or row numbers, not as "
                    "features."
                )
            is_regression = self.task == "regress"
            numeric_target = target if is_regression else frame.encode_column(target_column).codes
            declared = {*categorical, *text, roles.time}
            encoded = _drop_non_features(
                frame, encoded, declared, self._find_test_inputs(frame), numeric_target, notes
            )
        if not encoded:
            remedy = "Name some in `features` (--features)."
            raise HpoError(" ".join([f"{frame.name} has no feature.", *notes[:8], remedy]))

        features = [feature for feature, _ in encoded.values()]
        groups = None if roles.group is None else encode_groups(frame, roles.group)
        dataset = assemble_table(ids, features, [values for _, values in encoded.values()])
        dataset = replace(dataset, target=target, groups=groups)
        if roles.fold is not None:
            dataset = replace(dataset, folds=encode_folds(frame.get_labels(roles.fold)))
        inferred_settings: dict[str, Any] = {
            "id": id_column or None,
            "target": header[target_column],
            "features": tuple(feature.name for feature in features),
            "ignore": (),
            "dates": date_order,
            "group": None if roles.group is None else header[roles.group],
        }
        if min_years and settings.min_year is None and not self.stored_features:
            inferred_settings["min_year"] = min_years
        text_names = tuple(feature.name for feature in features if feature.type == "text")
        if text_names and settings.text is None:
            inferred_settings["text"] = text_names
            notes.append(
                f"{frame.name}: took {format_names(text_names)} as free text, because the cells "
                "have words and too many values for a category. `text` (--text) overrides it."
            )
        if roles.time is not None:
            inferred_settings["time"] = header[roles.time]
        return ParsedFile(frame.name, dataset, notes, inferred_settings, frame=frame), features

    def _drop_unlabeled_rows(
        self, frame: Frame, target_column: int, notes: list[str]
    ) -> tuple[Frame, NDArray[np.intp]]:
        """Return the rows that have a target, and their indices in `frame`."""
        frame.require_complete([target_column])
        if self.task == "classify":
            rules = ParsingRules(self.options.settings.missing or ())
            has_target = ~frame.encode_column(target_column).match(rules.is_missing)
        else:
            parsed = frame.parse_numbers(target_column)
            has_target = ~np.isnan(parsed.values)
            has_target[parsed.text_rows] = True  # such a row is reported as an error later
        row_indices = np.flatnonzero(has_target)
        if not len(row_indices):
            raise HpoError(
                f"{frame.name} has no value in its target {frame.header[target_column]!r}. "
                "Check `target`."
            )
        if dropped_count := len(frame) - len(row_indices):
            notes.append(f"{frame.name}: left out rows without a target: {dropped_count:,}.")
            frame = frame.take(row_indices)
        return frame, row_indices

    def _filter_by_test_columns(
        self, frame: Frame, columns: list[int], notes: list[str]
    ) -> list[int]:
        if self.test_frame is None or not self.options.is_proposing:
            return columns
        kept_columns = []
        for column in columns:
            name = frame.header[column]
            if self.test_frame.find_column(name) is None:
                notes.append(
                    f"{frame.name}: left out {name!r}, which is not in {self.test_frame.name}."
                )
            else:
                kept_columns.append(column)
        return kept_columns

    def _find_test_inputs(self, frame: Frame) -> set[int]:
        """Return the columns that are known without the target, as an unlabeled test file shows."""
        test_frame, target = self.test_frame, self.options.settings.target or ""
        if test_frame is None:
            return set()
        names = set(map(normalize_name, test_frame.header))
        if normalize_name(target) in names and any(
            test_frame.get_sample(test_frame.require_column(target, "the target"))
        ):
            return set()
        return {index for index, name in enumerate(frame.header) if normalize_name(name) in names}

    def _resolve_min_years(
        self, frame: Frame, columns: list[FileColumn], order: DateOrder | None, notes: list[str]
    ) -> dict[str, int | None]:
        """Return by name the `min_year` of the date columns: declared, stored, or else inferred."""
        setting = self.options.settings.min_year
        if isinstance(setting, int):
            return {column.name: setting for column in columns}
        stored = {f.name: f.min_year for f in self.stored_features if isinstance(f, DateColumn)}
        known = {
            frame.header[frame.require_column(name, "named by `min_year`")]: year
            for name, year in (stored | (setting or {})).items()
        }
        for column in columns:
            if column.name not in known and (year := infer_min_year(column, order, notes)):
                known[column.name] = year
        return {column.name: known[column.name] for column in columns if column.name in known}

    def _find_declared_text(self, frame: Frame, reserved: set[int | None]) -> set[int]:
        """Return the columns that `text` names. None of them may be `reserved`."""
        names = self.options.settings.text or ()
        columns = {frame.require_column(name, "named by `text`") for name in names}
        if conflicts := [frame.header[column] for column in columns if column in reserved]:
            raise HpoError(
                f"{format_names(conflicts)}: in `text`, and also the target, the time or in "
                "`categorical`. Remove one."
            )
        return columns

    def _choose_types(
        self, frame: Frame, columns: dict[int, FileColumn], categorical: set[int], text: set[int]
    ) -> dict[int, type[ColumnType]]:
        declared: dict[int | None, type[ColumnType]] = dict.fromkeys(categorical, CategoryColumn)
        declared |= dict.fromkeys(text, TextColumn)
        infer_text = self.options.settings.text is None
        for feature in self.stored_features:
            declared[frame.find_column(feature.name)] = type(feature)
        return {
            index: declared.get(index)
            or infer_column_type(column, infer_text=infer_text, is_only_feature=len(columns) == 1)
            for index, column in columns.items()
        }

    def _resolve_numbers(self, frame: Frame, columns: list[int]) -> None:
        """Resolve `columns` together, so that a cell of any can prove the decimal separator."""
        parsed_columns = [frame.parse_numbers(column) for column in columns]
        frame.require_complete(columns)
        frame.resolve_numbers(parsed_columns)
        for column in columns:
            FileColumn(frame, column).to_numbers()  # raises for an infinite value
        if self.options.settings.missing is None:
            reject_sentinel_values(frame, parsed_columns)


def _drop_non_features(
    frame: Frame,
    encoded: dict[int, _EncodedFeature],
    declared: set[int | None],
    test_inputs: set[int],
    target: np.ndarray,
    notes: list[str],
) -> dict[int, _EncodedFeature]:
    reasons = {
        index: reason
        for index, (feature, values) in encoded.items()
        if index not in declared
        and (reason := find_exclusion_reason(feature, values, target, index in test_inputs))
    }
    if len(reasons) == len(encoded):  # numeric columns are kept if nothing else would remain
        reasons = {
            index: reason
            for index, reason in reasons.items()
            if reason == EMPTY_REASON or not isinstance(encoded[index].feature, NumberColumn)
        }
    for index, reason in reasons.items():
        notes.append(f"{frame.name}: left out {frame.header[index]!r}, which {reason}.")
    return {index: entry for index, entry in encoded.items() if index not in reasons}
