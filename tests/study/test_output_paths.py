"""-o replaces an earlier output, but no file that a study needs, even after it was moved."""

import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import hpo
from hpo.cli.main import app
from hpo.io.atomic import atomic_write
from hpo.study.output_paths import check_output_path, get_input_paths
from tests.support import Project

SPACE = {"transform": "log", "metric": "manhattan"}
DATA = {
    "train": "training_set.csv",
    "test": "test_set.csv",
    "submission_ids": "ids.csv",
    "sample_submission": "sample.csv",
    "groups": "sites.csv",
}


@pytest.fixture(params=["with fingerprints", "without fingerprints, as in format 1"])
def study(request, tmp_path, monkeypatch):
    """A study whose directory was renamed, and is now the working directory."""
    directory = tmp_path / "before"
    directory.mkdir()
    project = Project(directory)
    project.simulate_checklists(species=20, train=200, test=20)
    project.write_study_file(data={key: DATA[key] for key in ("train", "test")}, space=SPACE)
    draft = hpo.open_study_file(directory / "study.toml", storage=tmp_path / "draft.db")
    test = draft.load_test_set()
    cells = list(enumerate(((row, item) for item in test.columns for row in test.ids), 1))
    for name, header, lines in (
        ("ids.csv", "Id,row_name,col_name", [f"{n},{item},{row}" for n, (row, item) in cells]),
        ("sample.csv", "Id,Expected", [f"{n},0" for n, _ in cells]),
        ("sites.csv", "checklist,site", [f"{row},{row[-2:]}" for row in draft.data.train.ids]),
    ):
        (directory / name).write_text("\n".join([header, *lines]) + "\n")
    project.write_study_file(data=DATA, space=SPACE)
    monkeypatch.chdir(directory)
    created = hpo.open_study_file("study.toml", trials=2).run(workers=1)
    if request.param != "with fingerprints":
        paths = {key: directory / name for key, name in DATA.items()}
        data = created.definition.data.model_copy(update=paths)
        definition = created.definition.model_copy(update={"fingerprints": {}, "data": data})
        created.stored.update(definition, None)
    created.stored.database.close()
    monkeypatch.chdir(directory.rename(tmp_path / "after"))
    return hpo.load_study("birds")


def assert_export_rejected(study, path):
    content = Path(path).read_bytes()
    with pytest.raises(hpo.HpoError, match="would overwrite"):
        study.export(path)
    assert Path(path).read_bytes() == content


def test_the_inputs_of_a_study_are_never_replaced(study, tmp_path):
    for name in (*DATA.values(), "study.toml", "storage/studies.db", "storage/studies.db-wal"):
        assert_export_rejected(study, name)
    with pytest.raises(hpo.HpoError, match="data of"):
        check_output_path(Path("training_set.csv"), [])
    other_directory = tmp_path / "other"
    other_directory.mkdir()
    for number, name in enumerate([*DATA.values(), "study.toml"]):
        assert_export_rejected(study, shutil.move(name, other_directory / f"{number}.csv"))
    database_copy = shutil.copy(tmp_path / "draft.db", other_directory / "database.csv")
    assert_export_rejected(study, database_copy)
    Path("link.csv").symlink_to(other_directory / "0.csv")
    assert_export_rejected(study, "link.csv")


def test_earlier_outputs_and_other_files_are_replaced(study):
    study.export("first.csv")
    arguments = ["recommend", "birds", "test_set.csv", "-o", "recommendations.csv"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    others = {"empty": b"", "notes": b"to do\n", "page": b"<html>", "model": b"PK\x03\x04\xff"}
    for name, content in others.items():
        Path(name).write_bytes(content)
    for name in ("first.csv", "recommendations.csv", *others):
        check_output_path(Path(name), get_input_paths(study))
    study.export("notes")
    assert Path("notes").read_bytes() == Path("first.csv").read_bytes()


def test_a_file_descriptor_is_appended_to(tmp_path):
    log = tmp_path / "log"
    log.write_text("before\n")
    with log.open("a") as stream:
        (tmp_path / "link").symlink_to(f"/dev/fd/{stream.fileno()}")
        with atomic_write(tmp_path / "link") as file:
            file.write(b"after\n")
    assert log.read_text() == "before\nafter\n"


def test_an_export_to_standard_output_keeps_the_log_and_adds_no_message(project):
    directory = project.directory
    project.simulate_checklists(species=20, train=200, test=20)
    file = directory / project.write_study_file(space=SPACE)
    study = hpo.open_study_file(file, storage=directory / "a.db", cache=directory)
    study.run(2, workers=1).export(directory / "expected.csv")
    log = directory / "log"
    log.write_text("before\n")
    with log.open("a") as stream:
        arguments = ("export", "birds", "-o", "/dev/stdout", "--storage", "sqlite:///a.db")
        process = project.start_command(*arguments, stdout=stream)
        assert "Wrote" in project.wait_for_exit(process).stderr
    assert log.read_text() == "before\n" + (directory / "expected.csv").read_text()
