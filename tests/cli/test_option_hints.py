"""Every option that a message names exists on the command that prints it."""

import ast
import re
import shlex

import pytest
import typer

from hpo.cli.data_options import parse_data_options
from hpo.cli.main import COMMANDS, app
from hpo.cli.option_hints import OptionHints
from hpo.config.data import DataSettings, format_setting_hint
from hpo.errors import HpoError
from tests.support import REPOSITORY_ROOT

OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
OTHER_COMMAND = re.compile(r"`hpo (\w+)([^`]*)`")
OPTIONS_BY_COMMAND = {
    name: {option for param in command.params for option in (*param.opts, *param.secondary_opts)}
    for name, command in typer.main.get_command(app).commands.items()
}


def list_messages():
    """Return the package's string literals that name an option, with X for each placeholder."""
    messages = []
    for path in (REPOSITORY_ROOT / "hpo").rglob("*.py"):
        if "--" not in (source := path.read_text()) or path.parent.name == "report":
            continue
        nodes = list(ast.walk(ast.parse(source)))
        skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}  # docstrings
        for node in nodes:
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            if node not in skipped and isinstance(node, ast.JoinedStr | ast.Constant):
                texts = (part.value if isinstance(part, ast.Constant) else "X" for part in parts)
                messages.append("".join(map(str, texts)))
                skipped.update(parts)
    return [message for message in messages if " " in message and OPTION.search(message)]


def test_no_command_prints_an_option_that_it_lacks():
    keys = DataSettings.model_fields.keys() - {"train", "test"}
    messages = [*list_messages(), *(f"Set {format_setting_hint(key, 'x')}." for key in keys)]
    assert len(messages) > 50
    for command in COMMANDS:
        hints = OptionHints(app, [command])
        for message in map(hints.adapt_message, messages):
            for other_command, arguments in OTHER_COMMAND.findall(message):
                assert set(OPTION.findall(arguments)) <= OPTIONS_BY_COMMAND[other_command], message
            named_options = set(OPTION.findall(OTHER_COMMAND.sub("", message)))
            assert named_options <= OPTIONS_BY_COMMAND[command], (command, message)


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("init", "Set `dates` (--dates).", "Set `dates` (--dates)."),
        ("predict", "'--dates' isn't a date (--dates).", "'--dates' isn't a date."),
        ("run", "Name the column with --target.", "Name the column with `target`."),
        ("worker", "Start a new one with --name.", "Start a new one with `hpo run --name`."),
    ],
)
def test_a_missing_option_is_dropped_or_replaced(command, message, expected):
    assert OptionHints(app, [command]).adapt_message(message) == expected


@pytest.mark.in_process
def test_errors_are_adapted_and_the_next_command_is_quoted(project):
    rows = "".join(f"{row % 7},{row * 0.37 % 1}\n" for row in range(30))
    (project.directory / "train.csv").write_text(f"x,y\n{rows}")
    output = project.run("init", "train.csv", "--target", "y", "-o", "my study's.toml").stdout
    _, *arguments = shlex.split(output.rpartition("Next: ")[2])
    (project.directory / "train.csv").write_text(f"x,y\n{rows}unknown,1\n")
    error = project.run_failing(*arguments)
    assert 'missing = ["unknown"] under [data]' in error and "--" not in error


@pytest.mark.parametrize("key", ["target", "id", "group"])
def test_a_repeated_column_option_is_an_error(key):
    assert parse_data_options({key: ["a"]}) == {key: "a"}
    with pytest.raises(HpoError, match=f"--{key} is given 2 times: 'a', 'b'"):
        parse_data_options({key: ["a", "b"]})
