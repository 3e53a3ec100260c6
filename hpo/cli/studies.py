from hpo.cli.options import JsonOption, StorageOption
from hpo.cli.printing import print_json, print_stdout, print_table
from hpo.cli.status import serialize_status


def show_studies(storage: StorageOption = None, json: JsonOption = False) -> None:
    """List the studies in the database."""
    from hpo.study.study import list_studies

    statuses = [study.status() for study in list_studies(storage=storage)]
    if json:
        print_json([serialize_status(status) for status in statuses])
    elif statuses:
        rows = [
            (
                status.study,
                status.task,
                f"{status.trials}/{status.total}",
                status.score,
                status.best,
                len(status.workers),
            )
            for status in statuses
        ]
        print_table(["study", "task", "trials", "score", "best", "workers"], rows)
    else:
        print_stdout("There are no studies yet. `hpo run` starts one.")
