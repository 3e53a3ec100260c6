"""Write the tables of wine.toml and air-quality.toml to the folder data, beside this file."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine


def simulated_air_quality(rng: np.random.Generator) -> pd.DataFrame:
    """600 sensors around twelve sources of pollution."""
    corner, span = np.array([50.0, 4.0]), np.array([2.0, 3.0])
    sensors, sources = (corner + span * rng.random((count, 2)) for count in (600, 12))
    apart = np.linalg.norm((sensors[:, None] - sources) / span, axis=2)
    pm25 = 6 + np.exp(-apart / 0.08) @ rng.uniform(10, 40, 12) + rng.normal(0, 1, 600)
    frame = pd.DataFrame(sensors.round(4), columns=["latitude", "longitude"])
    return frame.assign(pm25=pm25.round(1), sensor=[f"s{i}" for i in range(600)])


def main() -> None:
    folder = Path(__file__).parent / "data"
    folder.mkdir(exist_ok=True)
    wine = load_wine(as_frame=True).frame.rename(columns={"target": "cultivar"})
    for name, frame in (("wine", wine), ("air", simulated_air_quality(np.random.default_rng(0)))):
        test = frame.sample(frac=0.2, random_state=0)
        frame.drop(test.index).to_csv(folder / f"{name}_train.csv", index=False)
        test.to_csv(folder / f"{name}_test.csv", index=False)


if __name__ == "__main__":
    main()
