"""Find a competition's template files beside its test file, by their usual names."""

import re
from pathlib import Path

from hpo.data.layouts.columns.vocabulary import normalize_header

_SAMPLE = "(sample|example|gender)"
# By [data] key. A name is compared without its extensions, case and punctuation.
_NAME_PATTERNS = {
    "submission_ids": re.compile("submissionids"),
    "sample_submission": re.compile(
        rf".*{_SAMPLE}sub(missions?|mit)?(file|v?\d+)?|samplesubmission.*|samplesolution"
        r"|submi(ssion|t)(sample|example|format|template)"
    ),
}


def find_template_files(key: str, test: Path) -> list[Path]:
    """Return the candidates for the setting `key`, with KEY.csv first."""
    paths = [
        path
        for path in test.parent.glob("*")
        if _NAME_PATTERNS[key].fullmatch(normalize_header(path.name.partition(".")[0]))
        and path.is_file()
    ]
    return sorted(paths, key=lambda path: (path.name != f"{key}.csv", len(path.name), path.name))
