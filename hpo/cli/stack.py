import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hpo.cli.options import JsonOption, StorageOption, StudyArgument
from hpo.cli.printing import print_json, print_stderr, print_stdout, print_table
from hpo.io.text import format_params

if TYPE_CHECKING:
    from hpo.ensemble.comparison import Comparison, ComparisonScore


def train_stack(
    study: StudyArgument,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same stack.")] = 0,
    storage: StorageOption = None,
    json: JsonOption = False,
) -> None:
    """Train an ensemble of good trials and other models, for the --stack option."""
    from hpo.study.study import load_study

    comparison = load_study(study, storage=storage).stack(seed=seed, progress=_print_progress)
    if json:
        print_json(comparison.model_dump(exclude_none=True))
    else:
        _print_comparison(comparison)


def _print_progress(stage: str, done: int, total: int) -> None:
    """Print a running percentage on a terminal, and one line per stage on any other stream."""
    if sys.stderr.isatty():
        end = "\n" if done == total else ""
        print(f"\r{stage}: {done / total:.0%}", end=end, file=sys.stderr, flush=True)
    elif not done:
        print_stderr(f"{stage}...")


def _print_comparison(comparison: Comparison) -> None:
    entries = comparison.models
    print_stdout(f"The stack of {comparison.study!r} has these members:")
    for entry in entries[:-1]:  # the last entry is the stack itself
        params = format_params(entry.params)
        print_stdout(f"  {entry.model}: {params}" if params else f"  {entry.model}")
    print_stdout(f"Validation, on {comparison.validation_queries:,} of the search's queries:")
    _print_scores(comparison.score, {entry.model: entry.validation for entry in entries})
    if comparison.audit_queries:
        print_stdout(
            f"Audit, on {comparison.audit_queries:,} queries that nothing was fitted or chosen on:"
        )
        audit_scores = {entry.model: entry.audit for entry in entries if entry.audit}
        _print_scores(comparison.score, audit_scores)
    else:
        print_stdout("There is no audit, so nothing checks the choices made on these queries.")
    if comparison.stack_wins and abs(entries[-1].validation.difference) < comparison.tolerance:
        print_stdout(
            "The stack is within one standard error of the best trial, and wins the tie, as its "
            "score is less biased by selection. Use it with `hpo export --stack`."
        )
    elif comparison.stack_wins:
        print_stdout(
            "The stack wins on validation and is stored. Use it with `hpo export --stack`."
        )
    else:
        print_stdout(
            f"The stack does not win on validation, so trial {comparison.best_trial} is kept: "
            "--stack uses the best trial."
        )


def _print_scores(score_name: str, scores: dict[str, ComparisonScore]) -> None:
    """Print `scores` by model name. The first is the best trial, the baseline of the others."""
    (best_name, best_score), *others = scores.items()
    rows = [
        (name, score.value, f"{score.difference:+.6f}", f"{score.low:+.6f} to {score.high:+.6f}")
        for name, score in others
    ]
    header = ["model", score_name, "minus the best trial", "95% paired interval"]
    print_table(header, [(best_name, best_score.value, None, None), *rows], "  ")
