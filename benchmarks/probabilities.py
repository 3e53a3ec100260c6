"""Whether `probability` is the fraction of recommendations that were truly hidden, on bbs85.

    python -m benchmarks.probabilities DATA [--seeds 101 ...] [--stack]

Each test checklist has 0 to 3 species hidden, several times over, and gets three recommendations.
A calibration error is the largest difference between the mean probability and the fraction hidden,
over the deciles, or over the ten ranges 0 to 0.1, 0.1 to 0.2 and so on. The standard error is the
largest of those ranges, with each test checklist as one cluster.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.competitions import (
    TEST_FRACTION,
    Competition,
    make_competition,
    read_checklists,
    read_context,
)
from benchmarks.measurement import CORES, make_temporary_directory, print_table
from hpo.data.context.training import attach_frame_context
from hpo.data.dataset import Dataset
from hpo.data.in_memory.training import load_frames
from hpo.study.predictors import build_predictor

HEADER = [
    *("Seed", "Model", "Error by decile", "Error by range", "Standard error", "Target"),
    *("Complete lists over 0.5", "Others over 0.5"),
]
_HOLDOUT_REPEATS = 5  # with one, a decile's fraction would have a standard error of half the target
_TARGET = 0.03


def run_benchmark(data: Path, seeds: list[int], stack: bool) -> Iterator[list[str]]:
    counts = read_checklists(data, "bbs85")
    for seed in seeds:
        rng = np.random.default_rng(seed)
        test_mask = rng.random(len(counts)) < TEST_FRACTION
        hides = rng.integers(4, size=(_HOLDOUT_REPEATS + 1, test_mask.sum()))
        first, *competitions = (make_competition(counts, test_mask, hide, rng) for hide in hides)
        for name, context in (("species alone", None), ("with context", read_context(data))):
            with make_temporary_directory() as directory:
                # Without a test set, no other hiding of a test checklist can be its neighbor.
                settings = {"context": context, "validation": {"hide": {"low": 0, "high": 3}}}
                study = first._replace(test=None).run_study(directory, "study", **settings)
                rows = _make_test_set(first, context)
                for stacked in [False, True][: 1 + stack]:
                    if stacked:
                        study.stack()
                    predictor = build_predictor(study, None, stacked)
                    model, source = predictor.calibrated_model, predictor.origin.source
                    label = f"{'the stack' if source == 'the stack' else 'the best trial'}, {name}"
                    yield [str(seed), label, *_format_calibration(model, rows, competitions)]


def _make_test_set(competition: Competition, context: pd.DataFrame | None) -> Dataset:
    data = load_frames("recommend", competition.test)
    return (
        data if context is None else attach_frame_context(context, [competition.test], data)
    ).train


def _format_calibration(model, rows, competitions) -> list[str]:
    probabilities, hits, complete = [], [], []
    for competition in competitions:
        queries = replace(rows, values=competition.test.to_numpy(np.float32))
        ranking, result = model.rank_with_probabilities(
            model.task.make_queries(queries), 3, threads=CORES
        )
        probabilities.append(result)
        hits.append(np.take_along_axis(competition.hidden, ranking.items, 1))
        complete.append(~competition.hidden.any(axis=1))
    probabilities, hits, complete = map(np.concatenate, (probabilities, hits, complete))
    residuals, flat = (hits - probabilities).ravel(), probabilities.ravel()
    deciles = np.searchsorted(np.quantile(flat, np.arange(1, 10) / 10), flat)
    ranges = np.minimum(flat * 10, 9).astype(int)
    checklists = np.arange(len(flat)) // probabilities.shape[1] % len(rows)
    differences = [
        np.abs(np.bincount(parts, residuals) / np.maximum(np.bincount(parts), 1)).max()
        for parts in (deciles, ranges)
    ]
    standard_error = max(
        np.linalg.norm(np.bincount(checklists[mask], residuals[mask] - residuals[mask].mean()))
        / mask.sum()
        for mask in ranges == np.unique(ranges)[:, None]
    )
    flagged = probabilities[:, 0] > 0.5
    return [
        *(f"{difference:.3f}" for difference in (*differences, standard_error)),
        f"{_TARGET}" + ", **missed**" * bool(max(differences) > _TARGET),
        *(f"{flagged[lists].mean():.0%}" for lists in (complete, ~complete)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--seeds", nargs="+", type=int, default=[101])
    parser.add_argument("--stack", action="store_true", help="the stacks too")
    print_table(HEADER, run_benchmark(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
