"""Bottle plugins that apply to every route of optuna-dashboard."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from bottle import response

from hpo.errors import HpoError
from hpo.storage.studies import StudyDeletedError

type View = Callable[..., Any]

_WORD_JOINER = "\u2060"
# The start of a tag or of an entity that Plotly interprets.
_PLOTLY_MARKUP_PATTERN = re.compile(
    r"<(?=/?(?:a|b|br|em|i|s|span|strong|sub|sup|u)[\s/>])|&(?=#?\w+;)", re.IGNORECASE
)


def escape_study_names(view: View) -> View:
    """Disable markup in the study names that `view` returns.

    optuna-dashboard passes a name both to React, which would display HTML escapes literally, and to
    Plotly, which would render <a href> as a link. An invisible character in the tag works for both.
    """

    @wraps(view)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        body = view(*args, **kwargs)
        if isinstance(body, dict):
            for study in (body, *body.get("study_summaries", ())):
                for key in study.keys() & {"name", "study_name"}:
                    study[key] = _PLOTLY_MARKUP_PATTERN.sub(rf"\g<0>{_WORD_JOINER}", study[key])
        return body

    return wrapper


def ensure_json_response(view: View) -> View:
    """Convert an `HpoError` to a JSON error, and status 204 to 200.

    The pages parse every response as JSON, so they would treat "204 No Content" as a failure.
    """

    def wrapper(**kwargs: Any) -> Any:
        try:
            body = view(**kwargs)
        except HpoError as error:
            response.status = 404 if isinstance(error, StudyDeletedError) else 503
            return {"reason": str(error)}
        if response.status_code == 204:
            response.status = 200
        return body

    return wrapper
