"""The "Reproduce" section: the commands that export the models."""

from hpo.study.summary import BEST_TRIAL
from hpo.views.cards import Card, ShellCommand
from hpo.views.report.export_commands import TEST_FILE_PLACEHOLDER
from hpo.views.report.report_data import ReportData


def build_command_cards(report: ReportData) -> list[Card]:
    """Lead with the commands that survive a move of the project, if those differ."""
    if report.uses_postgres:
        scope = "It works wherever the database can be reached. Give a password in PGPASSWORD."
    else:
        scope = (
            "It works in any directory on the machine that wrote this report, until the project "
            "is moved."
        )
    has_relative_paths = report.project_commands != report.commands
    remarks = [scope]
    if has_relative_paths:
        remarks = [
            f"Run it in the project's directory, {report.project_directory}, or wherever that has "
            "been moved or copied."
        ]
    if TEST_FILE_PLACEHOLDER in report.commands[BEST_TRIAL]:
        remarks.append(
            f"The study has no test set, so name one in place of {TEST_FILE_PLACEHOLDER}."
        )
    (first_model, first_command), *others = report.project_commands.items()
    cards: list[Card] = [
        ShellCommand("command", f"Export the {first_model}", first_command, remarks),
        *(ShellCommand("other-command", f"Export the {model}", line) for model, line in others),
    ]
    if has_relative_paths:
        title = f"Export the {first_model} from another directory"
        cards.append(ShellCommand("absolute-command", title, report.commands[first_model], [scope]))
    return cards
