"""Adapt the options in a message to the command that prints it.

Code below the command line raises the same message for every command, such as a hint about --dates
for `hpo predict`, which has no such option. All errors and log records pass through here.
"""

import logging
import re
from functools import cached_property

import typer

_OPTION = r"--[a-z][a-z-]*"
_TOKEN = re.compile(
    r"`[^`]*`"  # a setting, or another command with its own options
    r"|(?<!\w)'[^']*'|(?<!\S)\"[^\"]*\""  # the user's text
    rf"| \((?P<aside>{_OPTION})[^()]*\)"
    rf"|(?<!\S)(?P<option>{_OPTION})"
)
_PREFERRED_COMMANDS = ("run", "export")  # to name for an option that several commands have


class OptionHints(logging.Filter):
    """Rewrites the messages of the command in `arguments`, which is one of `app`."""

    def __init__(self, app: typer.Typer, arguments: list[str]) -> None:
        super().__init__()
        self._app = app
        self._command = next(iter(arguments), "")

    def adapt_message(self, message: str) -> str:
        """Replace each option that the command lacks by its setting, or by another command."""
        return _TOKEN.sub(self._adapt_token, message) if "--" in message else message

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.adapt_message(record.getMessage()), ()
        return True

    @cached_property
    def _commands_by_option(self) -> dict[str, list[str]]:
        commands = typer.main.get_command(self._app).commands  # type: ignore[attr-defined]
        by_option: dict[str, list[str]] = {}
        for name in dict.fromkeys([*_PREFERRED_COMMANDS, *commands]):
            for parameter in commands[name].params:
                for option in (*parameter.opts, *parameter.secondary_opts):
                    by_option.setdefault(option, []).append(name)
        return by_option

    def _adapt_token(self, match: re.Match[str]) -> str:
        option = match["aside"] or match["option"]
        commands = self._commands_by_option.get(option)
        if not commands or self._command in commands:
            return match[0]
        if match["aside"]:
            return ""
        from hpo.config.data import DataSettings

        key = option.removeprefix("--").replace("-", "_")
        if "init" in commands and key in DataSettings.model_fields:
            return f"`{key}`"
        return f"`hpo {commands[0]} {option}`"
