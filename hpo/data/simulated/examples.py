"""Seeded, simulated house prices and purchases, for the demo and the benchmarks."""

from pathlib import Path

import numpy as np
import pandas as pd

from hpo.io.atomic import atomic_write

_HOLDOUT_FRACTION = 0.2


def simulate_houses(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    """Return `rows` houses, priced by location, area, kind and age. `lot_number` is noise."""
    town_centers = rng.normal([52.0, 5.0], 0.3, (12, 2))
    town = rng.integers(len(town_centers), size=rows)
    coordinates = town_centers[town] + rng.normal(0, 0.03, (rows, 2))
    kind = rng.choice(["flat", "terraced", "detached"], rows)
    area = np.rint(rng.lognormal(4.4, 0.3, rows) * np.where(kind == "detached", 1.5, 1))
    built = rng.integers(1900, 2025, rows)
    distance_to_center = np.hypot(*(coordinates - town_centers[town]).T)
    log_price = rng.normal(0, 0.3, len(town_centers))[town] - 3 * distance_to_center
    log_price += 0.8 * np.log(area) + 0.2 * (kind == "detached") + ((built - 1965) / 120) ** 2
    return pd.DataFrame(
        {
            "Id": [f"house{row + 1}" for row in range(rows)],
            "latitude": coordinates[:, 0].round(5),
            "longitude": coordinates[:, 1].round(5),
            "kind": kind,
            "area": area,
            "built": pd.Series(built, dtype="Int64").mask(rng.random(rows) < 0.05),
            "lot_number": rng.integers(1, 500, rows),
            "price": np.round(10_000 * np.exp(log_price + rng.normal(0, 0.08, rows)), -2),
        }
    )


def simulate_purchases(
    rng: np.random.Generator, users: int, items: int, cells: int
) -> pd.DataFrame:
    """Return about `cells` distinct (user, item) pairs of `users` users and `items` items.

    A user's purchase count is log-normal, and two thirds of the purchases come from the user's
    topic. Popularity falls as (rank + 20)^−0.7, over all items and within each topic.
    """
    topic_count = max(items // 500, 1)
    activity = rng.lognormal(0, 0.8, users)
    purchase_counts = np.maximum(np.rint(activity * 1.03 * cells / activity.sum()), 1).astype(int)
    user = np.repeat(np.arange(users), purchase_counts)

    def sample_ranks(rank_count: int) -> np.ndarray:
        weights = (np.arange(rank_count) + 20.0) ** -0.7
        return rng.choice(rank_count, len(user), p=weights / weights.sum())

    rank_in_topic = sample_ranks(items // topic_count)
    topic_item = rank_in_topic * topic_count + rng.integers(topic_count, size=users)[user]
    is_from_topic = rng.random(len(user)) < 2 / 3
    item = np.where(is_from_topic, topic_item, sample_ranks(items))
    pairs = np.unique(user * items + item)
    return pd.DataFrame({"user": pairs // items, "item": pairs % items})


def write_houses(directory: Path, seed: int) -> None:
    """Write train.csv, test.csv and solution.csv."""
    houses = simulate_houses(np.random.default_rng(seed), 5000)
    train, test = houses[:4000], houses[4000:]
    _write_frames(
        directory, train=train, test=test.drop(columns="price"), solution=test[["Id", "price"]]
    )


def write_purchases(directory: Path, seed: int) -> None:
    """Write train.csv, and solution.csv with a fifth of the same users' purchases."""
    rng = np.random.default_rng(seed)
    purchases = simulate_purchases(rng, 4000, 4000, 80_000)
    is_held_out = (rng.random(len(purchases)) < _HOLDOUT_FRACTION) & purchases.user.duplicated()
    _write_frames(directory, train=purchases[~is_held_out], solution=purchases[is_held_out])


def _write_frames(directory: Path, **frames: pd.DataFrame) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, frame in frames.items():
        with atomic_write(directory / f"{name}.csv") as file:
            frame.to_csv(file, index=False)
