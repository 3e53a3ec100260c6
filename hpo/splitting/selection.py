"""Choose a table's validation scheme from the way its new rows relate to its training rows."""

from typing import Any

from hpo.config.study import Validation
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.splitting.duplicates import has_equal_duplicate_rates
from hpo.splitting.locations import Locator, are_new_locations_farther
from hpo.splitting.near_duplicates import find_near_duplicate_radius
from hpo.splitting.registry import get_splitter_class
from hpo.splitting.time_detection import find_time_column

# With more features than this, a table without a test set is not taken for a map of an area:
# predictions at points spread over the area would need those features there.
MAX_MAP_FEATURES = 4
_SCHEMES_BY_KEY = {"cv": "predefined", "horizon": "time", "gap": "time", "buffer": "buffered"}


def resolve_table_scheme(given: Validation, data: TrainTestData, default_scheme: str) -> Validation:
    """Return `given` with a scheme, and with the keys that this scheme derives from the data."""
    settings: dict[str, Any] = {}
    scheme = given.scheme or _find_requested_scheme(given, data)
    if scheme is None and not given.blocks:
        if given.time is None and (column := find_time_column(data.train, data.test)):
            scheme, settings["time"] = "time", column
        elif _needs_buffers(data):
            scheme = "buffered"
    scheme = scheme or default_scheme
    for key, key_scheme in _SCHEMES_BY_KEY.items():
        if getattr(given, key) is not None and scheme != key_scheme:
            raise HpoError(
                f'[validation] {key} is for scheme = "{key_scheme}", and the scheme is "{scheme}". '
                f"Remove {key}, or change the scheme."
            )
    splitter_class = get_splitter_class(scheme)
    settings |= splitter_class.resolve_settings(given.model_copy(update=settings), data)
    if scheme != "time":
        settings["time"] = None
    is_ungrouped = data.train.groups is None and not given.blocks
    is_independent = splitter_class.is_exchangeable and is_ungrouped
    if given.near_duplicates is None and is_independent:
        settings["near_duplicates"] = find_near_duplicate_radius(data.train, data.test) or None
    has_radius = settings.get("near_duplicates") or given.near_duplicates
    has_default = given.group_duplicates is None and is_independent and not has_radius
    if has_default and has_equal_duplicate_rates(data.train, data.test):
        settings["group_duplicates"] = False
    return given.model_copy(update=settings | {"scheme": scheme})


def _find_requested_scheme(given: Validation, data: TrainTestData) -> str | None:
    """Return the scheme that one of the user's other keys implies."""
    if data.train.folds is not None:
        return "predefined"
    for key, scheme in _SCHEMES_BY_KEY.items():
        if getattr(given, key) is not None:
            return scheme
    return "time" if given.time else None


def _needs_buffers(data: TrainTestData) -> bool:
    train = data.train
    if train.groups is not None or (data.test is None and len(train.columns) > MAX_MAP_FEATURES):
        return False
    locator = Locator.from_table(train)
    return locator is not None and are_new_locations_farther(locator, train, data.test)
