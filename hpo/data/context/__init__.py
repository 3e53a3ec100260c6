"""The context of a checklist: its location, date and observer.

`columns` parses context from cells, and `table` looks it up by checklist id. `training` attaches
it to a study's data, and `queries` resolves it for new checklists. `frames` and `options` read it
from a DataFrame and from the command line. Locations and observers are personal data, so no note
quotes one.
"""
