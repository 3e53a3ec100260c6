"""Write simulated data and its study file, for `hpo demo`."""

from itertools import count
from pathlib import Path

from hpo.api.config_template import init_study_file
from hpo.data.simulated import examples
from hpo.data.simulated.checklists import simulate_competition, write_competition
from hpo.storage.url import StorageURL
from hpo.study.reader import StorageLocation
from hpo.study.study import list_studies


def prepare_demo(directory: Path, example: str, seed: int, storage: StorageLocation) -> Path:
    """Write to the first unused of `directory`, `directory`-2, …, and return the study file."""
    directory = _find_unused_directory(directory, storage)
    study_file = directory / "study.toml"
    if example == "checklists":
        write_competition(simulate_competition(seed), directory)
        train, test = directory / "training_set.csv", directory / "test_set.csv"
        init_study_file(study_file, train, test, storage=storage)
    elif example == "table":
        examples.write_houses(directory, seed)
        train, test = directory / "train.csv", directory / "test.csv"
        init_study_file(study_file, train, test, storage=storage, target="price")
    else:
        examples.write_purchases(directory, seed)
        init_study_file(study_file, directory / "train.csv", storage=storage)
    return study_file


def _find_unused_directory(base: Path, storage: StorageLocation) -> Path:
    """Return a directory that is absent or empty, and whose name no stored study has."""
    database_file = StorageURL.parse(storage).file
    has_database = not database_file or database_file.exists()
    used_names = {study.name for study in list_studies(storage=storage)} if has_database else set()

    def is_unused(directory: Path) -> bool:
        is_empty = not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))
        return is_empty and directory.resolve().name not in used_names

    numbered = (Path(f"{base.resolve()}-{number}") for number in count(2))
    return base if is_unused(base) else next(filter(is_unused, numbered))
