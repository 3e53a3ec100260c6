"""How often `hpo init` finds the number of hidden species, on the real checklists.

python -m benchmarks.hidden_count DATA [--seed 101]
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.competitions import (
    TEST_FRACTION,
    Competition,
    make_competition,
    read_checklists,
    read_context,
)
from benchmarks.measurement import print_table
from hpo.analysis.hidden_count import estimate_hidden_count
from hpo.data.in_memory.training import load_frames

HEADER = ["Set", "Test checklists", "Right", "Not shown, so 5", "Wrong"]
_COUNTS, _RULES, _DEFAULT = (1, 2, 3, 5, 8), ("uniform", "count"), 5


def run_benchmark(data: Path, seed: int) -> Iterator[list[str]]:
    rng, longitude = np.random.default_rng(seed), read_context(data)["longitude"]
    for name in ("bbs85", "bbs303", "neon378"):
        counts = read_checklists(data, name)
        lengths, draws = np.count_nonzero(counts, axis=1), rng.random(len(counts))
        cases = {"29% of all": draws < TEST_FRACTION, "About 300": draws < 300 / len(counts)}
        if name.startswith("bbs"):
            cases["From another region"] = longitude[counts.index].to_numpy() < -100
        for case, test_mask in cases.items():
            outcomes = [
                _classify_estimate(
                    make_competition(
                        counts, test_mask & (lengths >= max(8, hide + 3)), hide, rng, rule
                    ),
                    hide,
                )
                for hide, rule in product(_COUNTS, _RULES)
            ]
            yield [name, case, *(str(outcomes.count(outcome)) for outcome in HEADER[2:])]


def _classify_estimate(competition: Competition, hide: int) -> str:
    data = load_frames("recommend", competition.train, competition.test)
    estimate = estimate_hidden_count(data.train, data.test, _DEFAULT)
    if "assumed" in estimate.reason:
        return "Not shown, so 5"
    return "Right" if estimate.hide == hide else "Wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--seed", type=int, default=101)
    print_table(HEADER, run_benchmark(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
