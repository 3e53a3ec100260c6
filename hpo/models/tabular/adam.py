"""The optimizer of the learned distances."""

import numpy as np


class Adam:
    """Adam, with a learning rate that decays to zero over the second half of `step_count` steps."""

    def __init__(self, learning_rate: float, step_count: int) -> None:
        self._learning_rate = learning_rate
        self._step_count = step_count
        self._step = 0
        self._first_moment: np.ndarray | float = 0.0
        self._second_moment: np.ndarray | float = 0.0

    def compute_step(self, gradient: np.ndarray) -> np.ndarray:
        """Return the change of the parameters for the next `gradient`."""
        rate = self._learning_rate * min(1, 2 - 2 * self._step / self._step_count)
        self._step += 1
        self._first_moment = 0.9 * self._first_moment + 0.1 * gradient
        self._second_moment = 0.99 * self._second_moment + 0.01 * gradient**2
        scale = np.sqrt(self._second_moment / (1 - 0.99**self._step)) + 1e-8
        return -rate * self._first_moment / (1 - 0.9**self._step) / scale
