"""The options that `hpo recommend`, `hpo predict --top` and `hpo.recommend` share."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hpo.errors import HpoError

type ItemNames = str | Path | Iterable[object]  # a file with one name per line, or the names


@dataclass(frozen=True, kw_only=True)
class RecommendOptions:
    """How to rank items. Invalid values and combinations raise `HpoError`.

    Attributes:
        top: The number of items per query. The default is the study's `top`.
        explain: Whether to add the neighbors that contribute most to each score.
        allow: The only items that may be recommended.
        deny: Items that are never recommended.
        min_probability: Recommendations with a lower probability are omitted.
        likeliest_first: Whether to sort all queries' recommendations by descending probability.
        context: A file with the context of the queries, which overrides the study's.
        seen: A single query in place of a file, such as "milk=4, bread".
        similar_to: An item whose most similar items are listed, in place of recommendations.
        at: The coordinates of the `seen` query, as "LAT,LON".
        on: The date of the `seen` query.
        observer: The observer of the `seen` query.
    """

    top: int | None = None
    explain: bool = False
    allow: ItemNames | None = None
    deny: ItemNames | None = None
    min_probability: float | None = None
    likeliest_first: bool = False
    context: str | Path | None = None
    seen: str | None = None
    similar_to: str | None = None
    at: str | None = None
    on: str | None = None
    observer: str | None = None

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise HpoError(f"top cannot be {self.top!r}. Give a whole number from 1.")
        if not 0 <= (self.min_probability or 0) <= 1:
            raise HpoError(
                f"--min-probability cannot be {self.min_probability!r}. Give a number from 0 to 1."
            )

    @property
    def has_seen_context(self) -> bool:
        """Whether any of `at`, `on` and `observer` is set."""
        return (self.at, self.on, self.observer) != (None, None, None)

    def check_source(self, source: object) -> None:
        """Raise `HpoError` unless the options apply to `source`, which is None with `seen`."""
        has_source = source is not None
        if has_source + (self.seen is not None) + (self.similar_to is not None) != 1:
            raise HpoError('Give either a file, or --seen "Name=count, ...", or --similar-to ITEM.')
        if self.similar_to is not None and (
            self.explain or self.min_probability or self.likeliest_first or self.has_seen_context
        ):
            raise HpoError("--similar-to takes only --top, --allow and --deny. Remove the others.")
        if self.has_seen_context if has_source else self.context:
            raise HpoError("--at, --on and --observer go with --seen, and --context with a file.")
