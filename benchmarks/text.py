"""Default studies of text and of embeddings, and exact search of embeddings beside FAISS.

    python -m benchmarks.text DATA [--only PART ...] [--rows 50000]

DATA has banking77/{train,test}.csv.gz and sms_spam/all.csv.gz. The other data is simulated.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from benchmarks.measurement import (
    CORES,
    HPO_COMMAND,
    assert_close,
    make_temporary_directory,
    print_table,
    run_command,
)
from hpo.data.simulated.wide import simulate_embeddings, simulate_reviews
from hpo.models.knn.search import NeighborSearch
from hpo.models.wide.index import Coordinates, ProductIndex
from hpo.neighbors.queries import NO_GROUP, Queries

PARTS = ("banking77", "sms_spam", "shuffled", "mixed", "embeddings", "search")
STUDY_HEADER = ["Data", "Score", "Validation", "Audit", "Test", "Peer", "Time", "CPU", "Memory"]
SEARCH_HEADER = ["k", "knn-hpo", "FAISS", "Ratio", "knn-hpo, CPU", "FAISS, CPU", "Ratio"]
DIMENSIONS = 768
LABEL_COUNT = 300
TEST_ROWS = 2000
SEARCH_REPEATS = 3


class Case(NamedTuple):
    name: str
    directory: Path  # it has the files that `arguments` name
    arguments: list[str]  # of `hpo init`
    y_true: np.ndarray  # of the test file
    peer: str = ""


def measure_study(case: Case) -> list[str]:
    """Run `init` and `run`, which also predicts the test set, and return a row of the table."""
    commands = [["init", *case.arguments], ["run", "study.toml", "-o", "submission.csv"]]
    costs = [run_command([*HPO_COMMAND, *command], case.directory) for command in commands]
    best = [*HPO_COMMAND, "best", "study.toml", "--json"]
    output = subprocess.run(best, cwd=case.directory, capture_output=True, check=True).stdout
    summary = json.loads(output)
    y_pred = pd.read_csv(case.directory / "submission.csv").iloc[:, -1].to_numpy()
    errors = y_pred == case.y_true if summary["score"] == "accuracy" else abs(y_pred - case.y_true)
    scores = summary["value"], summary["estimates"][0]["value"], errors.mean()
    return [
        case.name,
        summary["score"],
        *(f"{score:.4f}" for score in scores),
        case.peer,
        f"{sum(cost.seconds for cost in costs):.0f} s",
        f"{sum(cost.cpu_seconds for cost in costs):.0f} s",
        f"{max(cost.megabytes for cost in costs):,.0f} MB",
    ]


def measure_table(
    name: str, train: pd.DataFrame, test: pd.DataFrame, target: str, peer: str = ""
) -> list[str]:
    with make_temporary_directory() as directory:
        train.to_csv(directory / "train.csv", index=False)
        test.drop(columns=target).to_csv(directory / "test.csv", index=False)
        arguments = ["train.csv", "test.csv", "--target", target]
        return measure_study(Case(name, directory, arguments, test[target].to_numpy(), peer))


def score_linear_svc(train: pd.DataFrame, test: pd.DataFrame, target: str) -> str:
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True),
    )
    model = make_pipeline(vectorizer, LinearSVC(random_state=0)).fit(train["text"], train[target])
    return f"LinearSVC {model.score(test['text'], test[target]):.4f}"


def measure_embeddings(row_count: int) -> list[str]:
    vectors, labels = simulate_embeddings(row_count + TEST_ROWS, DIMENSIONS, LABEL_COUNT)
    with make_temporary_directory() as directory:
        np.save(directory / "train.npy", vectors[:row_count])
        np.save(directory / "test.npy", vectors[row_count:])
        np.save(directory / "labels.npy", labels[:row_count])
        name = f"{row_count:,} simulated embeddings"
        arguments = ["train.npy", "test.npy", "--labels", "labels.npy"]
        return measure_study(Case(name, directory, arguments, labels[row_count:]))


def measure_studies(data: Path, parts: list[str], row_count: int) -> Iterator[list[str]]:
    if "banking77" in parts:
        train, test = (pd.read_csv(data / f"banking77/{name}.csv.gz") for name in ("train", "test"))
        peer = score_linear_svc(train, test, "category")
        yield measure_table("banking77", train, test, "category", peer)
    if {"sms_spam", "shuffled"} & set(parts):
        messages = pd.read_csv(data / "sms_spam/all.csv.gz")
        train, test = train_test_split(
            messages, test_size=0.25, random_state=0, stratify=messages["type"]
        )
    if "sms_spam" in parts:
        yield measure_table("sms_spam", train, test, "type", score_linear_svc(train, test, "type"))
    if "shuffled" in parts:
        # Random labels of equal frequency, so that chance is 0.5 and a constant cannot hide a leak.
        rng = np.random.default_rng(0)
        train, test = (
            part.assign(type=rng.permutation(np.resize(["a", "b"], len(part))))
            for part in (train, test)
        )
        yield measure_table("sms_spam, shuffled labels", train, test, "type", "chance 0.5")
    if "mixed" in parts:
        reviews = simulate_reviews(2000 + TEST_ROWS)
        for name, dropped in (("both", []), ("text", ["price", "age"]), ("numbers", ["review"])):
            table = reviews.drop(columns=dropped)
            yield measure_table(f"simulated reviews, {name}", table[:2000], table[2000:], "rating")
    if "embeddings" in parts:
        yield measure_embeddings(row_count)


def measure_search(row_count: int) -> Iterator[list[str]]:
    """Each side builds its index and searches it on all cores. The runs alternate."""
    import faiss

    vectors, _ = simulate_embeddings(row_count + TEST_ROWS, DIMENSIONS, LABEL_COUNT)
    train, queries = vectors[:row_count], vectors[row_count:]

    def search_with_hpo(k: int) -> np.ndarray:
        index = ProductIndex(Coordinates.from_matrices([train]), np.arange(row_count))
        search = NeighborSearch(index, None, lambda rows: Coordinates.from_matrices([rows]))
        unrestricted = Queries(queries, np.full(len(queries), NO_GROUP))
        return search.find_neighbors(unrestricted, k, 1.0, CORES).distances ** 2

    def search_with_faiss(k: int) -> np.ndarray:
        index = faiss.IndexFlatL2(DIMENSIONS)
        index.add(train)
        return index.search(queries, k)[0]

    for k in (10, 100):
        times: dict[Any, list[tuple[float, float]]] = {search_with_hpo: [], search_with_faiss: []}
        means = {}
        for _ in range(SEARCH_REPEATS):
            for search, runs in times.items():
                start, cpu_start = time.perf_counter(), time.process_time()
                means[search] = search(k).mean()
                runs.append((time.perf_counter() - start, time.process_time() - cpu_start))
        assert_close("The mean squared distance", *means.values(), tolerance=1e-4)
        cells = [str(k)]
        for ours, theirs in np.min(list(times.values()), axis=1).T:
            cells += [f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.2f}x"]
        yield cells


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.text", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rows", type=int, default=50_000, help="of the simulated embeddings")
    options = parser.parse_args()
    if set(options.only) - {"search"}:
        print_table(STUDY_HEADER, measure_studies(options.data, options.only, options.rows))
    if "search" in options.only:
        print_table(SEARCH_HEADER, measure_search(options.rows))


if __name__ == "__main__":
    main()
