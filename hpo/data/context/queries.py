"""Resolve the context of new checklists, for every command and estimator that predicts."""

from collections.abc import Sequence
from dataclasses import replace

from hpo.config.data import DataSettings
from hpo.data.context.coverage import format_coverage
from hpo.data.context.matching import match_rows_by_id
from hpo.data.context.table import ContextTable, lookup_context
from hpo.data.dataset import Context, Dataset


def load_study_context_table(settings: DataSettings | None, train: Dataset) -> ContextTable | None:
    """Read the study's context file. Return None if there is none, or if it no longer exists."""
    if not (settings and settings.context and settings.context.is_file()):
        return None
    return ContextTable.from_file(settings.context, settings).select_id_column(train.ids)


def resolve_query_context(
    queries: Dataset,
    known: Sequence[Dataset],
    study_table: ContextTable | None = None,
    override_table: ContextTable | None = None,
) -> Dataset:
    """Return `queries` with their context completed. No row's result depends on another row.

    Each of location, date and observer comes from the first of these that has it:

    1. `override_table` if it is given, and otherwise `study_table`.
    2. The context that `queries` already has, from its own columns.
    3. The row of the `known` datasets (training and test) that has the same id.

    Ids such as test1 are reused between files. A query that has the id of a known checklist but
    other counts gets none of that checklist's context, even if `study_table` still lists it.
    """
    table = override_table or study_table
    known_context = Context.make_missing(len(queries))
    table_context = table.lookup(queries.ids) if table else known_context
    for dataset in known:
        if not dataset.context:
            continue
        has_id, is_same = match_rows_by_id(queries, dataset)
        stored_context = lookup_context(dataset.ids, dataset.context, queries.ids)
        if not override_table:
            is_stale = has_id & ~is_same & table_context.compare_rows(stored_context)
            table_context = table_context.mask(is_stale[:, None])
        known_context = known_context.fill_missing(stored_context.mask(~is_same[:, None]))
    context = table_context.fill_missing(queries.context).fill_missing(known_context)
    return replace(queries, context=context) if context.get_known_mask().any() else queries


def describe_query_context(queries: Dataset) -> str:
    """Return the note that tells the user how many of `queries` have context."""
    return f"Context of the {len(queries):,} {queries.kind.row_noun}: {format_coverage(queries)}."
