"""The peer: a hand-written study with stock Optuna, and NumPy on two full cached matrices.

    python -m benchmarks.peer DATA DIRECTORY STORAGE TRIALS PROCESSES

DIRECTORY holds split.npz, so that both sides score the same queries. The matrices are float32,
built once and memory-mapped, and a trial reads them in blocks that stay in the CPU cache.
"""

import sys
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

TRANSFORMS = {"none": np.asarray, "log": np.log1p}
SOFT_ZERO, K = (0.1, 1.0), (3, 71)
SIGMA, RADIUS = (0.3, 50.0), (5.0, 250.0)
_QUERIES_PER_BLOCK = 32


class NumPyObjective:
    def __init__(self, data: Path, directory: Path) -> None:
        counts = pd.read_csv(data / "training_set.csv", index_col=0).to_numpy(np.float32).T
        split, self.directory = np.load(directory / "split.npz"), directory
        self.train = np.ascontiguousarray(counts[split["train_masks"][0]])
        self.queries, self.hidden = counts[split["rows"]], split["hidden"]
        np.put_along_axis(self.queries, self.hidden, 0, axis=1)
        self.votes = {name: function(self.train) for name, function in TRANSFORMS.items()}
        frequency = (counts > 0).sum(axis=0)
        self.offset = np.where(self.queries > 0, -np.inf, 1e-100 * frequency)  # also breaks ties
        self.matrices: dict[str, list[np.ndarray]] = {}

    def build_matrices(self, transform: str) -> None:
        x, y = TRANSFORMS[transform](self.queries), np.ascontiguousarray(self.votes[transform].T)
        a = np.empty((len(x), y.shape[1]), np.float32)
        for q, present in enumerate(x > 0):
            np.abs(y[present] - x[q, present, None]).sum(axis=0, out=a[q])
        np.save(self.directory / f"{transform}_a.npy", a)
        np.save(self.directory / f"{transform}_b.npy", (x == 0).astype(np.float32) @ y)

    def compute_mae(
        self, transform: str, soft_zero: float, k: int, kernel: str, width: float
    ) -> float:
        if transform not in self.matrices:
            files = (self.directory / f"{transform}_{part}.npy" for part in "ab")
            self.matrices[transform] = [np.asarray(np.load(file, "r")) for file in files]
        a, b = self.matrices[transform]
        rows, distances = np.empty((len(a), k), np.int64), np.empty((len(a), k))
        for start in range(0, len(a), _QUERIES_PER_BLOCK):
            part = slice(start, start + _QUERIES_PER_BLOCK)
            d = b[part] * np.float32(soft_zero)
            d += a[part]
            rows[part] = np.argpartition(d, k - 1, axis=1)[:, :k]
            distances[part] = np.take_along_axis(d, rows[part], 1)
        if kernel == "exponential":
            weights = np.exp((distances.min(axis=1, keepdims=True) - distances) / width)
        else:
            weights = np.maximum(0, 1 - distances / width)
            weights[weights.sum(axis=1) == 0] = 1
        starts = np.arange(0, rows.size + 1, k)
        weight_matrix = csr_array((weights.ravel(), rows.ravel(), starts), a.shape)
        scores = weight_matrix @ self.votes[transform] + self.offset
        top = np.argpartition(-scores, 4, axis=1)[:, :5]
        recall = (top[:, :, None] == self.hidden[:, None]).sum() / top.size
        return 10 * (1 - recall) / scores.shape[1]

    def __call__(self, trial: optuna.Trial) -> float:
        kernel = trial.suggest_categorical("kernel", ["exponential", "triangular"])
        width = ("sigma", *SIGMA) if kernel == "exponential" else ("radius", *RADIUS)
        return self.compute_mae(
            trial.suggest_categorical("transform", list(TRANSFORMS)),
            trial.suggest_float("soft_zero", *SOFT_ZERO),
            trial.suggest_int("k", *K),
            kernel,
            trial.suggest_float(*width, log=True),
        )


def main(data: str, directory: str, storage: str, trials: str, processes: str) -> None:
    threadpool_limits(1)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    objective, fork = NumPyObjective(Path(data), Path(directory)), get_context("fork")

    def run_worker() -> None:
        study = optuna.load_study(study_name="peer", storage=storage)
        study.optimize(objective, int(trials) // int(processes))

    optuna.create_study(study_name="peer", storage=storage)
    builders = [fork.Process(target=objective.build_matrices, args=(name,)) for name in TRANSFORMS]
    for stage in (builders, [fork.Process(target=run_worker) for _ in range(int(processes))]):
        for process in stage:
            process.start()
        for process in stage:
            process.join()
    sys.exit(len(optuna.load_study(study_name="peer", storage=storage).trials) != int(trials))


if __name__ == "__main__":
    main(*sys.argv[1:])
