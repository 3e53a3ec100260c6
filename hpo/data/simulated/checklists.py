"""A seeded, simulated competition: sites in habitats, repeat visits and heavy-tailed counts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hpo.data.dataset import DataKind, Dataset
from hpo.data.limits import check_size
from hpo.data.submissions.writer import write_submission
from hpo.errors import HpoError
from hpo.io.atomic import atomic_write

_HABITAT_COUNT = 12
_VISITS_PER_SITE = 8
_DETECTED_FRACTION = 0.19  # of all species, on an average checklist
_MIN_VISIBLE_SPECIES = 3  # on a test checklist, after hiding
_CELLS_PER_BLOCK = 1 << 20


@dataclass(frozen=True)
class Competition:
    """Simulated training and test checklists, with the solution."""

    train: Dataset  # `groups` holds the site of each checklist
    test: Dataset  # hidden species are set to zero
    hidden: NDArray[np.bool_]  # (test checklists, species)


def simulate_competition(
    seed: int = 0, species: int = 85, train: int = 14832, test: int = 6009, hide: int = 5
) -> Competition:
    """Simulate `train` + `test` checklists of `species` species.

    On each test checklist, `hide` of the detected species are hidden, chosen uniformly.
    """
    if seed < 0 or train < 1 or test < 1 or not 0 < hide < species:
        raise HpoError(
            f"Cannot simulate with {seed=}, {train=}, {test=}, {species=} and {hide=}. Required: "
            "seed >= 0, train >= 1, test >= 1 and 0 < hide < species."
        )
    row_count = train + test
    check_size("The simulated data", row_count, species)
    rng = np.random.default_rng(seed)
    site_count = max(2, row_count // _VISITS_PER_SITE)
    site_popularity = rng.lognormal(0, 0.8, site_count)
    sites = rng.choice(site_count, row_count, p=site_popularity / site_popularity.sum())
    suitability = _sample_suitability(rng, site_count, species)
    counts = _sample_counts(rng, suitability, sites, min(hide + _MIN_VISIBLE_SPECIES, species))

    test_counts = counts[train:]
    priority = np.where(test_counts > 0, rng.random(test_counts.shape, np.float32), -1)
    hidden = np.zeros(test_counts.shape, bool)
    np.put_along_axis(hidden, np.argpartition(-priority, hide - 1)[:, :hide], True, axis=1)
    visible_counts = np.where(hidden, np.float32(0), test_counts)

    digit_count = len(str(species))
    names = tuple(f"Simulated_species_{j + 1:0{digit_count}}" for j in range(species))
    train_sites = sites[:train].tolist()
    group_by_site = {site: group for group, site in enumerate(dict.fromkeys(train_sites))}
    groups = np.array([group_by_site[site] for site in train_sites], np.int32)
    kind = DataKind.CHECKLISTS
    return Competition(
        Dataset(_make_ids("train", train), names, counts[:train], groups=groups, kind=kind),
        Dataset(_make_ids("test", test), names, visible_counts, kind=kind),
        hidden,
    )


def _make_ids(prefix: str, row_count: int) -> NDArray[np.str_]:
    return np.array([f"{prefix}{i + 1}" for i in range(row_count)])


def _sample_suitability(
    rng: np.random.Generator, site_count: int, species_count: int
) -> NDArray[np.float32]:
    """Return (sites, species): prevalence + preference for the site's habitats + noise."""
    habitat_weights = rng.dirichlet(np.full(_HABITAT_COUNT, 0.15), site_count)
    preference = rng.normal(0, 3.0, (_HABITAT_COUNT, species_count))
    prevalence = rng.normal(0, 1.0, species_count)
    noise = rng.normal(0, 0.7, (site_count, species_count))
    return (prevalence + habitat_weights @ preference + noise).astype(np.float32)


def _sample_counts(
    rng: np.random.Generator,
    suitability: NDArray[np.float32],
    sites: NDArray[np.int64],
    min_species: int,
) -> NDArray[np.float32]:
    """Return (visits, species) counts for visits to `sites`.

    A visit detects the species of highest noisy suitability: at least `min_species`, and more
    with more effort.
    """
    species_count = suitability.shape[1]
    flock_size = np.exp(0.3 + 0.7 * rng.standard_normal((species_count,)))
    counts = np.zeros((len(sites), species_count), np.float32)
    rows_per_block = max(1, _CELLS_PER_BLOCK // species_count)
    for start in range(0, len(sites), rows_per_block):
        detectability = suitability[sites[start : start + rows_per_block]]
        detectability += 0.6 * rng.standard_normal(detectability.shape, np.float32)
        effort = rng.lognormal(-0.06, 0.35, len(detectability))
        lengths = np.rint(effort * _DETECTED_FRACTION * species_count).astype(int)
        lengths = lengths.clip(min_species, species_count)
        threshold = np.take_along_axis(np.sort(detectability), -lengths[:, None], axis=1)
        margin = detectability - threshold
        rows, columns = np.nonzero(margin >= 0)
        abundance = flock_size[columns] * rng.lognormal(0.45 * margin[rows, columns], 0.7)
        counts[start + rows, columns] = np.ceil(0.6 * abundance).clip(1, 99_999)
    return counts


def write_competition(competition: Competition, directory: Path) -> None:
    """Write training_set.csv, test_set.csv and solution.csv, none of which may exist yet."""
    paths = [Path(directory, f"{name}.csv") for name in ("training_set", "test_set", "solution")]
    if existing := [path for path in paths if path.exists()]:
        raise HpoError(f"{existing[0]} already exists. Remove it, or choose another directory.")
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HpoError(
            f"Cannot create {directory}: {error.strerror}. Choose another directory."
        ) from error
    train_path, test_path, solution_path = paths
    _write_species_rows(train_path, competition.train)
    _write_species_rows(test_path, competition.test)
    write_submission(solution_path, competition.hidden.view(np.uint8), competition.test, None)


def _write_species_rows(path: Path, dataset: Dataset) -> None:
    """Write integer counts as CSV in the layout "species-rows"."""
    count_texts = np.array([str(n) for n in range(int(dataset.values.max()) + 1)], object)
    with atomic_write(path) as file:
        file.write(",".join(["", *dataset.ids.tolist()]).encode() + b"\n")
        for name, counts in zip(dataset.columns, dataset.values.T, strict=True):
            cells = count_texts[counts.astype(int)].tolist()
            file.write(",".join([name, *cells]).encode() + b"\n")
