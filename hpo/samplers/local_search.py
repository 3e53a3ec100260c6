"""Propose untried points near a good one, in unit coordinates.

A proposal may first change one categorical choice. Its candidates then perturb a few numeric
parameters by a step of random size, and a surrogate model of the region's trials selects one.
"""

import math

import numpy as np

from hpo.config.space import Choices, Dimension
from hpo.samplers.history import CategoricalChoice, History, Observation
from hpo.samplers.search_space import Point, SearchSpace, hash_params
from hpo.samplers.surrogate import GaussianProcessSurrogate

_CANDIDATES_PER_PROPOSAL = 24
_MIN_SURROGATE_OBSERVATIONS = 5
_LENGTH_SCALE = 0.16  # as a fraction of the diagonal of the numeric parameters' unit cube
_ONE_HOT_SCALE = 0.35  # of a categorical choice, in length scales
_MEAN_PERTURBED_AXES = 3  # per candidate
_MAX_PERTURBED_FRACTION = 0.7  # of the numeric axes
_STEP_RANGE = (0.03, 0.3)
_WIDE_STEP_RANGE = (0.1, 0.3)
_NEWLY_ACTIVE_STEP = 0.2  # for a numeric parameter that a changed choice has activated
_STALL_TRIALS = 12  # without improvement, after which choices are changed more often
# The probability that a proposal changes a categorical choice.
_SWITCH_PROBABILITY = 0.25
_STALLED_SWITCH_PROBABILITY = 0.5
_WIDE_SWITCH_PROBABILITY = 0.65
_RESTART_PROBABILITY = 0.4  # that it then starts from the best trial with the new choice


class LocalSearch:
    """Converts between points and coordinate vectors, and proposes new points.

    Args:
        search_space: Its dimensions, in order, are the axes of every coordinate vector.
        fixed_names: The parameters that no proposal changes.
        rng: The sampler's random generator.

    Attributes:
        free_mask: (axes,) the parameters that a proposal may change.
        numeric_mask: (axes,) the free parameters whose values are ordered.
    """

    def __init__(
        self, search_space: SearchSpace, fixed_names: list[str], rng: np.random.Generator
    ) -> None:
        dimensions = search_space.dimensions.values()
        self._search_space = search_space
        self._rng = rng
        self._names = list(search_space.dimensions)
        self._sizes = np.array([dimension.size for dimension in dimensions], float)
        is_categorical = np.array([not _is_ordered(dimension) for dimension in dimensions])
        self.free_mask = (self._sizes > 1) & ~np.isin(self._names, fixed_names)
        self.numeric_mask = self.free_mask & ~is_categorical
        self._categorical_axes: list[int] = np.flatnonzero(self.free_mask & is_categorical).tolist()
        feature_count = self._encode_features(np.zeros((1, len(self._names)))).shape[1]
        self._surrogate = GaussianProcessSurrogate(feature_count)
        self._seen_hashes: set[int] = set()  # of the points that were tried or proposed

    def record_trial(self, point: Point, loss: float) -> Observation:
        """Mark `point` as tried, and return it as an observation."""
        self._seen_hashes.add(hash_params(point))
        coordinates = self._search_space.encode_point(point)
        choices = [
            self._get_choice(coordinates, axis)
            for axis in self._categorical_axes
            if self._names[axis] in point
        ]
        return Observation(loss, coordinates, choices)

    def sample_initial_coordinates(self) -> np.ndarray:
        """Return (axes,) coordinates: 0.5 on numeric axes, and random on categorical ones."""
        coordinates = np.full(len(self._names), 0.5)
        coordinates[self._categorical_axes] = self._rng.random(len(self._categorical_axes))
        return coordinates

    def select_first_untried(self, candidates: np.ndarray) -> list[Point]:
        """Return the first new point among (candidates, axes) coordinates, or an empty list."""
        for coordinates in candidates:
            point = self._search_space.decode_vector(coordinates)
            point_hash = hash_params(point)
            if point_hash not in self._seen_hashes:
                self._seen_hashes.add(point_hash)
                return [point]
        return []

    def propose_points(
        self,
        history: History,
        center: np.ndarray,
        count: int,
        *,
        wide: bool,
        axis_mask: np.ndarray | None = None,
    ) -> list[Point]:
        """Return up to `count` untried points around `center`.

        Args:
            history: The region's trials. Each proposal that finds no new point counts as one.
            center: (axes,) coordinates.
            count: The number of proposals.
            wide: Whether to take longer steps and to change choices more often.
            axis_mask: (axes,) the only parameters that may differ from `center`. None allows all.
        """
        movable = self.free_mask if axis_mask is None else self.free_mask & axis_mask
        center_active = self._get_active_mask(center)
        starts = np.tile(center, (count, 1))
        active = np.tile(center_active, (count, 1))
        is_isolated = np.zeros((count, 1), bool)
        alternatives = self._rank_alternatives(history, center, movable & center_active)
        switch_probability = _get_switch_probability(history, wide)
        for index in range(count):
            if not alternatives or self._rng.random() >= switch_probability:
                continue
            weights = 1 / np.arange(1, len(alternatives) + 1)
            choice = alternatives[self._rng.choice(len(alternatives), p=weights / weights.sum())]
            if wide:
                alternatives.remove(choice)
            # A choice may score well only with numeric values that are far from the center's.
            can_restart = axis_mask is None and choice in history.best_by_choice
            if can_restart and self._rng.random() < _RESTART_PROBABILITY:
                starts[index] = fill_inactive(history.best_by_choice[choice].coordinates, center)
            else:
                is_isolated[index] = not wide
            starts[index, choice.axis] = (choice.value_index + 0.5) / self._sizes[choice.axis]
            active[index] = self._get_active_mask(starts[index])

        perturbable = active & movable & self.numeric_mask
        newly_active = perturbable & ~center_active
        # A newly activated parameter, such as a kernel's width, may have a narrow optimum.
        # An isolated proposal perturbs only that one, so that other changes do not mask it.
        is_isolated &= newly_active.any(axis=1, keepdims=True)
        perturbable = np.where(is_isolated, newly_active, perturbable)
        candidates = self._sample_candidates(starts, perturbable, newly_active, wide)
        candidates = self._sort_candidates(candidates, active, history)
        points = [point for rows in candidates for point in self.select_first_untried(rows)]
        history.trial_count += count - len(points)
        return points

    def _get_active_mask(self, coordinates: np.ndarray) -> np.ndarray:
        point = self._search_space.decode_vector(coordinates)
        return np.array([name in point for name in self._names])

    def _get_choice(self, coordinates: np.ndarray, axis: int) -> CategoricalChoice:
        return CategoricalChoice(axis, int(coordinates[axis] * self._sizes[axis]))

    def _rank_alternatives(
        self, history: History, center: np.ndarray, axis_mask: np.ndarray
    ) -> list[CategoricalChoice]:
        """Return the choices that differ from `center`: the untried first, then by best loss."""
        choices = [
            CategoricalChoice(axis, value_index)
            for axis in self._categorical_axes
            if axis_mask[axis]
            for value_index in range(int(self._sizes[axis]))
            if value_index != self._get_choice(center, axis).value_index
        ]
        shuffled = [choices[index] for index in self._rng.permutation(len(choices))]
        best = history.best_by_choice
        return sorted(shuffled, key=lambda key: best[key].loss if key in best else -math.inf)

    def _sample_candidates(
        self, starts: np.ndarray, perturbable: np.ndarray, newly_active: np.ndarray, wide: bool
    ) -> np.ndarray:
        """Return (proposals, candidates, axes) coordinates, from (proposals, axes) arrays."""
        rng = self._rng
        shape = (len(starts), _CANDIDATES_PER_PROPOSAL, starts.shape[1])
        min_log_step, max_log_step = np.log(_WIDE_STEP_RANGE if wide else _STEP_RANGE)
        steps = np.exp(rng.uniform(min_log_step, max_log_step, (len(starts), 1)))
        steps = np.where(newly_active & wide, _NEWLY_ACTIVE_STEP, steps)
        # On an axis with few values, a shorter step would seldom reach the adjacent value.
        steps = np.maximum(steps, 0.7 / self._sizes) * perturbable
        axis_counts = np.maximum(perturbable.sum(axis=1, keepdims=True), 1)
        probabilities = np.minimum(_MEAN_PERTURBED_AXES / axis_counts, _MAX_PERTURBED_FRACTION)
        is_perturbed = rng.random(shape) < np.where(newly_active, 1, probabilities)[:, None]
        offsets = is_perturbed * steps[:, None] * rng.standard_normal(shape)
        return np.clip(starts[:, None] + offsets, 0, 1)

    def _sort_candidates(
        self, candidates: np.ndarray, active: np.ndarray, history: History
    ) -> np.ndarray:
        """Sort each proposal's candidates by the surrogate's lower bound of their loss.

        `candidates` is (proposals, candidates, axes), and `active` is (proposals, axes).
        """
        observations = history.get_observations()
        if len(observations) < _MIN_SURROGATE_OBSERVATIONS:
            return candidates
        proposal_count, candidate_count, axis_count = candidates.shape
        coordinates = np.where(active[:, None], candidates, np.nan).reshape(-1, axis_count)
        bounds = self._surrogate.compute_lower_bounds(
            self._encode_features(np.array([trial.coordinates for trial in observations])),
            np.array([trial.loss for trial in observations]),
            self._encode_features(coordinates),
        )
        order = bounds.reshape(proposal_count, candidate_count, 1).argsort(axis=1, kind="stable")
        return np.take_along_axis(candidates, order, axis=1)

    def _encode_features(self, coordinates: np.ndarray) -> np.ndarray:
        """Encode (points, axes) coordinates for the surrogate. Inactive parameters are at 0.5."""
        coordinates = fill_inactive(coordinates, 0.5)
        numeric = coordinates[:, self.numeric_mask]
        columns = [numeric / (_LENGTH_SCALE * math.sqrt(max(numeric.shape[1], 1)))]
        for axis in self._categorical_axes:
            value_indices = (coordinates[:, axis, None] * self._sizes[axis]).astype(int)
            columns.append(_ONE_HOT_SCALE * (value_indices == np.arange(self._sizes[axis])))
        return np.hstack(columns)


def fill_inactive(coordinates: np.ndarray, fill_values: np.ndarray | float) -> np.ndarray:
    """Return `coordinates` with `fill_values` in place of NaN."""
    return np.where(np.isnan(coordinates), fill_values, coordinates)


def _get_switch_probability(history: History, wide: bool) -> float:
    if wide:
        return _WIDE_SWITCH_PROBABILITY
    is_stalled = history.trials_since_improvement >= _STALL_TRIALS
    return _STALLED_SWITCH_PROBABILITY if is_stalled else _SWITCH_PROBABILITY


def _is_ordered(dimension: Dimension) -> bool:
    """Return whether adjacent coordinates of `dimension` have adjacent numeric values."""
    if not isinstance(dimension, Choices):
        return True
    ascending = sorted(dimension.numeric_values)
    return list(dimension.values) in (ascending, ascending[::-1])
