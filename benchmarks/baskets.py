"""Recommenders on large sparse data: accuracy on a published split, speed beside irspack, and size.

python -m benchmarks.baskets accuracy DIRECTORY  # *train.csv[.gz] and *test.csv[.gz], as user,item
python -m benchmarks.baskets irspack DIRECTORY
python -m benchmarks.baskets latency
python -m benchmarks.baskets size
"""

import argparse
import json
import logging
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
from scipy.sparse import csr_array

import hpo
from benchmarks.measurement import (
    COMPARISON_HEADER,
    CORES,
    HPO_COMMAND,
    assert_close,
    format_comparison,
    make_temporary_directory,
    print_table,
)
from hpo.api.scoring import score_submission
from hpo.data.simulated.examples import simulate_purchases
from hpo.models.parameters import COSINE_KNN
from hpo.neighbors.warmup import compile_kernels
from hpo.scoring.base import PredictionType
from hpo.scoring.registry import SCORERS
from hpo.splitting.holdout import get_hidden_cells

TOP = 20
COST_HEADER = ["Command", "Seconds", "CPU seconds", "Peak MB, all processes"]


def time_commands(directory: Path, *commands: list[Any]) -> Iterator[list[str]]:
    """Run each command of hpo. Memory that processes share is counted once."""
    costs = []
    for arguments in commands:
        start_time, before, peak = time.perf_counter(), _get_child_cpu_seconds(), 0
        with (directory / "log").open("w+") as log:
            process = psutil.Popen(
                [*HPO_COMMAND, *map(str, arguments)], cwd=directory, stdout=log, stderr=log
            )
            while process.poll() is None:
                with suppress(psutil.Error):
                    processes = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(one.memory_full_info().pss for one in processes))
                with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                    process.wait(0.25)
        if process.returncode:
            raise SystemExit(f"{arguments} failed:\n{(directory / 'log').read_text()}")
        costs.append(
            (time.perf_counter() - start_time, _get_child_cpu_seconds() - before, peak / 1e6)
        )
        yield [f"hpo {arguments[0]}", *(f"{cost:,.0f}" for cost in costs[-1])]
    seconds, cpu, peaks = zip(*costs, strict=True)
    yield ["All", *(f"{cost:,.0f}" for cost in (sum(seconds), sum(cpu), max(peaks)))]


def _get_child_cpu_seconds() -> float:
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def _find_data_file(data: Path, part: str) -> Path:
    return next(data.resolve().glob(f"*{part}.csv*"))


def measure_accuracy(data: Path, stack: bool) -> None:
    """The study is what `hpo init` proposes for the training file. Only `score` sees the test."""
    train, test = _find_data_file(data, "train"), _find_data_file(data, "test")
    recommend = ["recommend", "study.toml", train, "--top", TOP]
    with make_temporary_directory() as directory:
        commands = ["init", train], ["run", "study.toml"], [*recommend, "-o", "best trial.csv"]
        print_table(COST_HEADER, time_commands(directory, *commands))
        if stack:
            commands = ["stack", "study.toml"], [*recommend, "--stack", "-o", "stack.csv"]
            print_table(COST_HEADER, time_commands(directory, *commands))

        def run_json(*arguments: Any) -> Any:
            return json.loads(
                subprocess.check_output([*HPO_COMMAND, *arguments, "--json"], cwd=directory)
            )

        summary = run_json("best", "study.toml")
        print(summary["params"], "\n")
        scores = {
            path.stem: run_json("score", path, test) for path in sorted(directory.glob("*.csv"))
        }
        names = ["recall", "ndcg", "map"]
        rows = ([model, *(f"{one[name]:.4f}" for name in names)] for model, one in scores.items())
        print_table(["Model", *(f"{name}@{TOP}" for name in names)], rows)
        print_table(["Measure", "Value"], check_estimates(directory, train, test, summary))


def check_estimates(
    directory: Path, train: Path, test: Path, summary: dict[str, Any]
) -> Iterator[list[str]]:
    """Compare the best trial's lists in `directory` with its estimate and with cosine kNN."""
    lists_path, cosine_path = directory / "best trial.csv", directory / "cosine kNN.csv"
    cosine_knn = hpo.KNNRecommender(**COSINE_KNN, sigma=None)
    records = pd.read_csv(train, dtype=str).iloc[:, :2].set_axis(["user", "item"], axis=1)
    cosine_knn.fit(records).recommend(records, TOP).to_csv(cosine_path, index=False)
    lists = pd.read_csv(lists_path, dtype={"user": str, "item": str}).set_index(["user", "item"])
    held_out = pd.MultiIndex.from_frame(pd.read_csv(test, dtype=str).iloc[:, :2])
    measures = {
        "Recall@10": score_submission(lists_path, test, 10)["recall"],
        f"Estimated NDCG@{TOP}": summary["estimates"][0]["value"],
        f"NDCG@{TOP} of untuned cosine kNN": score_submission(cosine_path, test)["ndcg"],
        "Mean probability": lists["probability"].mean(),
        "Hit rate": lists.index.isin(held_out).mean(),
    }
    return ([name, f"{value:.4f}"] for name, value in measures.items())


def measure_latency(users: int, model_names: list[str]) -> Iterator[list[str]]:
    """Time one query of ten items to a loaded model of simulated purchases, in CPU time."""
    rng = np.random.default_rng(0)
    pairs = simulate_purchases(rng, users, users // 10, 10 * users)
    for model_name in model_names:
        space = COSINE_KNN | {"model": model_name}
        if model_name == "hybrid_knn":
            space |= {"item_fraction": 0.25, "low_rank_weight": 0.25, "rank": 64}
        with make_temporary_directory() as directory:
            validation = {"queries": 100, "audit": 0.0}
            study = hpo.create_study(
                pairs, name="latency", validation=validation, space=space, storage=directory / "db"
            )
            study.run(1, workers=1).save(directory / "model.hpo")
            model = hpo.load_model(directory / "model.hpo")
        item_lists = rng.choice(pairs["item"], (40, 10)).tolist()
        names = model.feature_names_in_
        rows = [csr_array(np.isin(names, list(map(str, items)))[None]) for items in item_lists]
        medians = []
        for queries in (item_lists, rows):
            seconds = []
            for query in queries:
                start_time = time.process_time()
                model.recommend(query, TOP)
                seconds.append(time.process_time() - start_time)
            medians.append(f"{1000 * np.median(seconds):.1f}")
        yield [model_name, *medians]


def compare_with_irspack(data: Path, trials: int, peer_trials: int) -> Iterator[list[str]]:
    """Each side tunes over its own default ranges, with the same items hidden from 5,000 lists.

    Our time is the whole command's, with start-up, reading and the audit. irspack's is its trials'.
    """
    import irspack
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with make_temporary_directory() as directory:
        (directory / "study.toml").write_text(
            f"[data]\ntrain = {json.dumps(str(_find_data_file(data, 'train')))}\n"
            f'[validation]\nhide = 0.2\ntop = {TOP}\nscore = "ndcg"\nqueries = 5000\n'
            f"[search]\ntrials = {trials}\n"
            '[space]\nmodel = ["user_knn", "item_knn"]\n'
        )
        start_time, before = time.perf_counter(), _get_child_cpu_seconds()
        peak = next(time_commands(directory, ["run", "study.toml"]))[-1]
        ours = (
            (time.perf_counter() - start_time) / trials,
            (_get_child_cpu_seconds() - before) / trials,
        )
        study = hpo.load_study(directory / "study.toml", storage=directory / "storage/studies.db")
        task, split, best = study.data.task, study.data.splits.search, study.trial().value
    # irspack scores a run of rows, so the queries go first.
    order = np.append(split.rows, np.setdiff1d(np.arange(len(task.train)), split.rows))
    seen = csr_array(task.remove_hidden_items(split).train.values, dtype=float)[order]
    cells, shape = get_hidden_cells(split.hidden), (len(split.rows), seen.shape[1])
    hidden = csr_array((np.ones(len(cells[0])), cells), shape)
    evaluator = irspack.Evaluator(hidden, cutoff=TOP, n_threads=CORES)
    _check_metrics(task, split, seen, evaluator)
    yield ["The study's peak memory", "", f"{peak} MB", "", "", ""]
    for name in ("CosineKNN", "RP3beta", "CosineUserKNN"):
        start_time, before = time.perf_counter(), time.process_time()
        peer = getattr(irspack, f"{name}Recommender")
        history = peer.tune(
            seen,
            evaluator,
            n_trials=peer_trials,
            tuning_random_seed=0,
            logger=logging.getLogger("quiet"),
            n_threads=CORES,
        )[1]
        theirs = time.perf_counter() - start_time, time.process_time() - before
        label = f"irspack {name}, best NDCG {history[f'ndcg@{TOP}'].max():.4f}"
        for clock, our_seconds, peer_seconds in zip(
            ("A trial", "Its CPU time"), ours, theirs, strict=True
        ):
            yield format_comparison(
                f"{clock}, best NDCG {best:.4f}", label, our_seconds, peer_seconds / peer_trials, 20
            )


def _check_metrics(task: Any, split: Any, seen: Any, evaluator: Any) -> None:
    """Both sides score one ranking: the most popular items that a list lacks."""
    import irspack

    ranking = task.predict_baseline(split, PredictionType.RANKING)

    class FixedRanking(irspack.BaseRecommender):
        def _learn(self) -> None:
            pass

        def get_score(self, users: np.ndarray) -> np.ndarray:
            scores = np.zeros((len(users), seen.shape[1]))
            np.put_along_axis(scores, ranking[users], np.arange(TOP, 0, -1), axis=1)
            return scores

    theirs = evaluator.get_score(FixedRanking(seen))
    for name in ("recall", "ndcg", "map"):
        assert_close(
            name, SCORERS["recommend"][name](ranking, task.get_targets(split)), theirs[name], 1e-12
        )


def measure_size(users: int, trials: int) -> None:
    with make_temporary_directory() as directory:
        pairs = simulate_purchases(np.random.default_rng(0), users, users // 10, 20 * users)
        pyarrow.csv.write_csv(pa.Table.from_pandas(pairs), directory / "train.csv")
        print(f"Simulated: {users:,} lists, {users // 10:,} items and {len(pairs):,} cells\n")
        commands = (
            ["init", "train.csv"],
            ["run", "study.toml", "--trials", trials],
            ["recommend", "study.toml", "train.csv", "--top", TOP, "-o", "lists.csv"],
        )
        print_table(COST_HEADER, time_commands(directory, *commands))
        best = subprocess.check_output(
            [*HPO_COMMAND, "best", "study.toml"], cwd=directory, text=True
        )
        print(best)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.baskets", description=__doc__)
    parser.add_argument("part", choices=["accuracy", "irspack", "latency", "size"])
    parser.add_argument("data", type=Path, nargs="?", help="a directory with a published split")
    parser.add_argument("--stack", action="store_true", help="accuracy: score the stack too")
    parser.add_argument("--trials", type=int, help="ours: 300 beside irspack, and 10 for size")
    parser.add_argument("--peer-trials", type=int, default=2, help="for each of irspack's models")
    parser.add_argument("--users", type=int, help="1,000,000 for size, and 200,000 for latency")
    parser.add_argument("--models", nargs="+", default=["user_knn", "item_knn", "hybrid_knn"])
    options = parser.parse_args()
    if options.part in ("accuracy", "irspack") and not options.data:
        parser.error(f"{options.part} needs a data directory")
    compile_kernels()
    hpo.KNNRecommender(k=2, idf=0.5, popularity_discount=0.5).fit(np.eye(3)).predict(np.eye(3))
    if options.part == "accuracy":
        measure_accuracy(options.data, options.stack)
    elif options.part == "irspack":
        print_table(
            COMPARISON_HEADER,
            compare_with_irspack(options.data, options.trials or 300, options.peer_trials),
        )
    elif options.part == "latency":
        header = ["Model", "Median ms, item names", "A sparse row"]
        print_table(header, measure_latency(options.users or 200_000, options.models))
    else:
        measure_size(options.users or 1_000_000, options.trials or 10)


if __name__ == "__main__":
    main()
