from hpo.cli.options import JsonOption, StorageOption, StudyArgument
from hpo.cli.printing import print_blocks, print_json, print_stdout


def compare_studies(
    first: StudyArgument,
    second: StudyArgument,
    storage: StorageOption = None,
    json: JsonOption = False,
) -> None:
    """Show the paired difference of two studies' audit scores."""
    from hpo.study.comparison import compare
    from hpo.study.estimate_table import tabulate_estimates
    from hpo.study.study import load_study

    comparison = compare(load_study(first, storage=storage), load_study(second, storage=storage))
    if json:
        print_json(comparison.model_dump(exclude_none=True))
        return
    if comparison.audited:
        print_stdout(f"The best trials, on the same {comparison.queries:,} audit queries:")
    else:
        print_stdout(
            f"There is no audit. These reuse the {comparison.queries:,} validation queries, "
            "so they are biased toward the study with more trials:"
        )
    print_blocks(tabulate_estimates(comparison.estimates, comparison.score, "study", repr))
