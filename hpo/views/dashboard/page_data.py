"""Adapt a study's JSON to how optuna-dashboard's pages draw it. Other API clients get it as is."""

from collections.abc import Collection

from hpo.config.definition import Definition
from hpo.models.registry import get_search_space_spec
from hpo.views.charts import Json


def adapt_study_json(body: Json, definition: Definition, varying_names: Collection[str]) -> None:
    """Modify `body` in place. `varying_names` are the parameters that differ between trials."""
    for trial in body["trials"]:
        _preserve_zeros(trial)
    for trial in body["best_trials"]:
        _add_absolute_widths(trial, definition)
    for key in ("union_search_space", "intersection_search_space"):
        _disable_log_scales_with_zero(body[key])
        if len(varying_names) > 1:  # the contour and rank plots need two axes
            body[key] = [entry for entry in body[key] if entry["name"] in varying_names]


def _preserve_zeros(trial: Json) -> None:
    """Send 0 as "0". The plots omit every falsy value, and Plotly parses numeric strings."""
    for param in trial["params"]:
        is_categorical = param["distribution"]["type"] == "CategoricalDistribution"
        if param["param_internal_value"] == 0 and not is_categorical:
            param["param_internal_value"] = "0"


def _add_absolute_widths(trial: Json, definition: Definition) -> None:
    """List `sigma` after `sigma_scale`, and so on. The trial stores it as a user attribute."""
    absolute_names = get_search_space_spec(definition.task).scales
    attributes = {attribute["key"]: attribute["value"] for attribute in trial["user_attrs"]}
    params = []
    for param in trial["params"]:
        params.append(param)
        if (name := absolute_names.get(param["name"])) in attributes:
            values = {
                "param_internal_value": float(attributes[name]),
                "param_external_value": attributes[name],
            }
            params.append(param | values | {"name": name})
    trial["params"] = params


def _disable_log_scales_with_zero(search_space: list[Json]) -> None:
    """A baseline may set a parameter to 0, outside its logarithmic range and off such an axis."""
    names = {entry["name"] for entry in search_space if entry["distribution"].get("low", 1) <= 0}
    for entry in search_space:
        if entry["name"] in names and entry["distribution"].get("log"):
            entry["distribution"]["log"] = False
