"""Report the columns of a long training file that no model reads."""

from hpo.data.context.columns import find_context_columns
from hpo.data.layouts.columns import vocabulary
from hpo.data.layouts.count_format import CountFormat
from hpo.data.layouts.result import ParsedFile
from hpo.data.names import format_names

# For each role of a context column, its column in `Context.get_known_mask`. The others are dates.
_CONTEXT_FIELDS = {"latitude": 0, "longitude": 0, "observer": 2}
_DATE_FIELD = 1


def describe_unused_columns(parsed: ParsedFile, count_format: CountFormat) -> list[str]:
    """Return a note that names them, or no note if there are none or the layout is not long."""
    frame, settings = parsed.frame, parsed.inferred_settings
    if frame is None or "columns" not in settings:
        return []
    names = (
        *settings["columns"].names,
        settings.get("time"),
        settings.get("group"),
        count_format.status_column,
    )
    used_columns = {frame.find_column(name) for name in names if name}
    if context := parsed.dataset.context:
        is_known = context.get_known_mask().any(axis=0)
        for role, column in find_context_columns(frame).items():
            if is_known[_CONTEXT_FIELDS.get(role, _DATE_FIELD)]:
                used_columns.add(column)
    unused_names = [
        name
        for column, name in enumerate(frame.header)
        if column not in used_columns and not vocabulary.is_unnamed(name)
    ]
    if not unused_names:
        return []
    return [f"{frame.name}: columns not used: {format_names(unused_names, len(unused_names))}."]
