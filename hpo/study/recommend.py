"""Rank the items that new queries lack, with a study's trial or its stack."""

from collections.abc import Iterator
from pathlib import Path

from hpo.errors import HpoError
from hpo.inference.options import ItemNames, RecommendOptions
from hpo.inference.recommendations import Recommendation, Recommendations
from hpo.inference.similar_items import SimilarItem, SimilarItems
from hpo.study.predictors import build_predictor
from hpo.study.reader import StudyReader


def recommend(
    study: StudyReader,
    *,
    file: str | Path | None = None,
    seen: str | None = None,
    similar_to: str | None = None,
    top: int | None = None,
    trial: int | None = None,
    stack: bool = False,
    explain: bool = False,
    allow: ItemNames | None = None,
    deny: ItemNames | None = None,
    min_probability: float | None = None,
    likeliest_first: bool = False,
    context: str | Path | None = None,
    at: str | None = None,
    on: str | None = None,
    observer: str | None = None,
) -> Iterator[Recommendation] | Iterator[SimilarItem]:
    """Rank the items missing from each query in `file`, or from the single query in `seen`.

    With `explain`, each record has the neighbors that add most to its score.
    `allow` and `deny` are item names, or a file with one on each line. `context` is a file with the
    context of `file`, and `at`, `on` and `observer` are the context of `seen`. With
    `similar_to`, the records are the items that are most similar to that one.
    """
    options = RecommendOptions(
        top=top,
        explain=explain,
        allow=allow,
        deny=deny,
        min_probability=min_probability,
        likeliest_first=likeliest_first,
        context=context or None,
        seen=seen,
        similar_to=similar_to,
        at=at,
        on=on,
        observer=observer,
    )
    return recommend_from_study(study, file, options, trial=trial, stack=stack).iter_records()


def recommend_from_study(
    study: StudyReader,
    file: str | Path | None,
    options: RecommendOptions,
    *,
    trial: int | None = None,
    stack: bool = False,
) -> Recommendations | SimilarItems:
    """Return the recommendations for `file`, or for `options.seen` if `file` is None."""
    task_name = study.definition.task
    if task_name != "recommend":
        raise HpoError(f"{study.name!r} is a {task_name} study. Use `hpo export --test FILE`.")
    options.check_source(file)
    return build_predictor(study, trial, stack).list_items(file, options)
