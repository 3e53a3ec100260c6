"""Turn new input into datasets: parse it by the schema, and complete its context."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo.data.dataset import DataKind, Dataset
from hpo.data.item_index import describe_unknown_items
from hpo.errors import HpoError
from hpo.inference.contents import ModelContents
from hpo.inference.options import RecommendOptions

if TYPE_CHECKING:
    from hpo.data.context.table import ContextTable
    from hpo.data.queries import QueryChunk

log = logging.getLogger(__name__)


class QueryReader:
    """Reads one model's queries. The parsers are imported on first use, since they load Arrow.

    A *source* is a path, a DataFrame, an array or a sparse matrix. A *context* is a file, or a
    DataFrame with a row for each query. It overrides the study's context file.
    """

    def __init__(self, contents: ModelContents) -> None:
        self._contents = contents
        self._schema = contents.schema
        self._train = contents.catalog.task.train

    @cached_property
    def context_table(self) -> ContextTable | None:
        """The study's context file, if it has one."""
        load_context_table = self._contents.load_context_table
        return load_context_table() if load_context_table and self._train.context else None

    def iter_chunks(
        self, source: Any, context: Any = None, keep: Sequence[str] = ()
    ) -> Iterator[QueryChunk]:
        """Yield the queries of `source` in chunks, with the input columns named in `keep`."""
        from hpo.data.queries import iter_queries

        if context is not None:
            self._require_context("context" if _is_frame(context) else "--context")
        chunks = iter_queries(source, self._schema, keep=keep)
        if self._train.context:
            chunks = self._add_context(chunks, source, context)
        logged_notes = set()
        for chunk in chunks:
            for note in chunk.notes:
                if note not in logged_notes:  # every chunk repeats the notes on the columns
                    logged_notes.add(note)
                    log.info("%s", note)
            yield chunk

    def load_dataset(self, source: Any, context: Any = None) -> Dataset:
        """Return all the queries of `source`. A `Dataset` is already parsed, and is returned."""
        if isinstance(source, Dataset):
            return source
        return Dataset.concatenate([chunk.dataset for chunk in self.iter_chunks(source, context)])

    def iter_datasets(self, source: Any, options: RecommendOptions) -> Iterator[Dataset]:
        """Yield the queries to recommend for: those of `source`, or the one in `options.seen`."""
        options.check_source(source)
        if source is None:
            yield self._parse_seen_query(options)
        elif isinstance(source, Dataset):
            yield source
        else:
            yield from (chunk.dataset for chunk in self.iter_chunks(source, options.context))

    def _parse_seen_query(self, options: RecommendOptions) -> Dataset:
        from hpo.data.item_list import parse_item_list

        # A shop's catalog changes, whereas an unknown species is most likely misspelled.
        kind = self._schema.kind
        unknown_names: list[str] | None = [] if kind is DataKind.INTERACTIONS else None
        query = parse_item_list(options.seen or "", self._train.columns, unknown_names)
        for note in describe_unknown_items(unknown_names or (), kind):
            log.info("%s", note)
        if not options.has_seen_context:
            return query
        from hpo.data.context.options import parse_context_options

        self._require_context("--at, --on and --observer")
        context = parse_context_options(options.at, options.on, options.observer)
        return replace(query, context=context)

    def _add_context(
        self, chunks: Iterator[QueryChunk], source: Any, context: Any
    ) -> Iterator[QueryChunk]:
        from hpo.data.context.queries import describe_query_context, resolve_query_context
        from hpo.data.context.table import ContextTable

        study_table = override_table = None
        if context is None:
            study_table = self.context_table
        elif _is_frame(context):
            chunks = iter([_attach_context_frame(chunks, source, context)])
        else:
            path = Path(context)
            override_table = ContextTable.from_file(path, self._schema.to_settings(path))
        known = [dataset for dataset in (self._train, self._contents.test) if dataset]
        for index, chunk in enumerate(chunks):
            dataset = resolve_query_context(chunk.dataset, known, study_table, override_table)
            # One note is enough for a file of many chunks.
            notes = chunk.notes if index else (*chunk.notes, describe_query_context(dataset))
            yield chunk._replace(dataset=dataset, notes=notes)

    def _require_context(self, option_names: str) -> None:
        if not self._train.context:
            raise HpoError(
                "This model was fitted without context, so it has no place, date or observer to "
                f"compare with. Leave out {option_names}, or start a study with `context` under "
                "[data]."
            )


def _is_frame(context: Any) -> bool:
    return not isinstance(context, str | Path)


def _attach_context_frame(chunks: Iterator[QueryChunk], source: Any, frame: Any) -> QueryChunk:
    """Merge `chunks`, and give them the context in `frame`, matched to the rows of `source`."""
    from hpo.data.context.frames import read_frame_contexts
    from hpo.data.in_memory.frames import to_pandas
    from hpo.data.queries import QueryChunk

    chunk = QueryChunk.concatenate(list(chunks))
    (context,) = read_frame_contexts(to_pandas(frame), [to_pandas(source)], [len(chunk.dataset)])
    return chunk._replace(dataset=replace(chunk.dataset, context=context))
