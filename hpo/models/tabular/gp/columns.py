"""The coordinates of a Gaussian process: those of a trained metric, or the locations on a map."""

from functools import partial

import numpy as np

from hpo.data.coordinates import find_latitude_longitude
from hpo.data.dataset import Arrays
from hpo.models.tabular.fold_state import FoldState
from hpo.models.tabular.gp import training
from hpo.models.tabular.gp.training import TrainedProcess, TrainingSet
from hpo.models.tabular.preprocessor import find_number_inputs
from hpo.models.tabular.table import Table
from hpo.neighbors.transforms import EARTH_RADIUS_KM, MAX_MAGNITUDE, to_sphere

# For each trained `gp_metric`, its distance. Training starts from that one's learned columns.
TRAINED_DISTANCES = {"manhattan": "manhattan", "euclidean": "euclidean", "full": "euclidean"}
MAX_TRAINED_COLUMNS = 64  # the cost of a solve is proportional to it


class TrainedColumns:
    """The strongest learned columns of `state`, mapped by the metric that is trained on them."""

    def __init__(self, gp_metric: str, state: FoldState, train_inputs: np.ndarray) -> None:
        self.metric_name = TRAINED_DISTANCES[gp_metric]
        arrays = _get_trained_arrays(gp_metric, state)
        learned_columns = state.get_learned_columns(self.metric_name, train_inputs)
        self._learned_columns = learned_columns.take(arrays["selected"])
        self._process = TrainedProcess.from_arrays(arrays)

    def expand(self, input_values: np.ndarray) -> np.ndarray:
        """Map (rows, inputs) `input_values` to (rows, columns) coordinates, in length scales."""
        columns = self._learned_columns.expand(input_values)
        coordinates = self._process.project_columns(columns, is_reproducible=True)
        return np.clip(coordinates, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=coordinates)

    def scale(self, columns: np.ndarray) -> np.ndarray:
        """Return `columns`, which `expand` has scaled already."""
        return columns


class SpatialColumns:
    """A table's locations. The first two columns point east and north, or along x and y.

    Degrees become three Cartesian columns in kilometers, whose axes are east, north and up at the
    center of `train_inputs`.
    """

    metric_name = "euclidean"

    def __init__(self, table: Table, train_inputs: np.ndarray) -> None:
        number_inputs = find_number_inputs(table.inputs)
        self._inputs = [number_inputs[feature] for feature in table.coordinate_columns or ()]
        self._axes = None
        degrees = np.abs(table.train.values[:, table.coordinate_columns])
        if find_latitude_longitude(table.train) and not (degrees > (90, 360)).any():
            x, y, z = to_sphere(train_inputs[:, self._inputs]).mean(axis=0)
            latitude, longitude = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
            directions = [[0, longitude + 90], [latitude + 90, longitude], [latitude, longitude]]
            self._axes = EARTH_RADIUS_KM * to_sphere(np.array(directions))

    def expand(self, input_values: np.ndarray) -> np.ndarray:
        """Map (rows, inputs) `input_values` to (rows, 2 or 3) locations."""
        if self._axes is None:
            return input_values.take(self._inputs[::-1], axis=1)
        return np.einsum("ij,kj->ik", to_sphere(input_values[:, self._inputs]), self._axes)

    def scale(self, columns: np.ndarray) -> np.ndarray:
        """Return `columns`, which need no scaling."""
        return columns


def fit_gp_columns(
    gp_metric: str | None, state: FoldState, train_inputs: np.ndarray
) -> TrainedColumns | SpatialColumns | None:
    """Return the columns of `gp_metric`, or None if the other parameters define the distance."""
    if gp_metric == "spatial":
        return SpatialColumns(state.table, train_inputs)
    if gp_metric in TRAINED_DISTANCES:
        return TrainedColumns(gp_metric, state, train_inputs)
    return None


def apply_anisotropy(locations: np.ndarray, anisotropy: float, angle: float) -> np.ndarray:
    """Map `SpatialColumns` so that the range along `angle` is `anisotropy` times that across.

    `angle` is in degrees, counterclockwise from east. Areas are preserved.
    """
    cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    east, north = locations[:, 0], locations[:, 1]
    factor = np.sqrt(anisotropy)
    along, across = (east * cosine + north * sine) / factor, (north * cosine - east * sine) * factor
    return np.column_stack([along, across, locations[:, 2:]])


def get_trained_process(gp_metric: str, state: FoldState) -> TrainedProcess:
    """Return the metric and covariance that are trained on the rows of `state`."""
    return TrainedProcess.from_arrays(_get_trained_arrays(gp_metric, state))


def _get_trained_arrays(gp_metric: str, state: FoldState) -> Arrays:
    return state.get_or_learn(f"gp/{gp_metric}", partial(_train_metric, gp_metric, state))


def _train_metric(gp_metric: str, state: FoldState) -> Arrays:
    distance = TRAINED_DISTANCES[gp_metric]
    train_inputs = state.compute_train_inputs()
    columns = state.get_learned_columns(distance, train_inputs).expand(train_inputs)
    selected = np.sort(np.argsort(-columns.std(axis=0), kind="stable")[:MAX_TRAINED_COLUMNS])
    data = TrainingSet(
        columns.take(selected, axis=1),
        state.compute_outputs(),
        state.trend.predict(train_inputs),
        state.table.groups[state.rows],
        is_manhattan=distance == "manhattan",
    )
    if gp_metric == "full":
        process = training.train_linear_map(data, get_trained_process("euclidean", state))
    else:
        process = training.train_column_weights(data)
    return process.to_arrays() | {"selected": selected}
