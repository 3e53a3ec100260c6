"""Create, find and delete studies, and store their definitions and parts."""

import json
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from hpo.config.definition import Definition
from hpo.data.dataset import Arrays
from hpo.errors import HpoError, suggest_name
from hpo.storage import optuna_tables, tables
from hpo.storage.arrays import pack_arrays, unpack_arrays
from hpo.storage.database import Database
from hpo.storage.driver import Transaction
from hpo.storage.migrations.definitions import upgrade_definition
from hpo.storage.trials import SIGNED_KEY, UID_KEY

_CHUNK_BYTES = 1 << 24
# A copy made with Optuna has the same uid. It is selected only once the original is deleted.
_SELECT_STUDIES = f"""
    SELECT s.study_id, s.study_name, h.uid, h.format_version, h.definition
    FROM hpo_studies h JOIN studies s ON s.study_id = (
        SELECT min(a.study_id) FROM study_system_attributes a
        WHERE a.key = '{UID_KEY}' AND a.value_json = '"' || h.uid || '"')"""
# Optuna's tables, in an order in which their foreign keys allow deletion.
_TABLES_BY_TRIAL_ID = (
    "trial_params",
    "trial_values",
    "trial_user_attributes",
    "trial_system_attributes",
    "trial_intermediate_values",
    "trial_heartbeats",
)
_TABLES_BY_STUDY_ID = (
    "trials",
    "study_directions",
    "study_user_attributes",
    "study_system_attributes",
    "studies",
)


class StudyNotFoundError(HpoError):
    """The database has no study of the requested name."""


class StudyDeletedError(HpoError):
    """The study was deleted after it was opened."""


def make_deleted_error(name: str) -> StudyDeletedError:
    return StudyDeletedError(f"The study {name!r} was deleted. `hpo run` starts it anew.")


@dataclass(frozen=True)
class StoredStudy:
    """A handle on a study in a database. `study_id` is Optuna's id, and `uid` is knn-hpo's."""

    database: Database
    study_id: int
    name: str
    uid: str
    definition: Definition

    def check_exists(self, sql: Transaction, *, lock: bool) -> None:
        """Raise StudyDeletedError unless `study_id` still has this `uid`.

        With `lock`, also take the study's lock, which is the row lock that Optuna takes.
        """
        rows = sql.run(
            "SELECT 1 FROM studies s JOIN study_system_attributes a USING (study_id) "
            f"WHERE study_id = :id AND a.key = '{UID_KEY}' AND a.value_json = :uid"
            + (sql.get_lock_clause("s") if lock else ""),
            id=self.study_id,
            uid=json.dumps(self.uid),
        )
        if not rows:
            raise make_deleted_error(self.name)

    def read[T](self, operation: Callable[[Transaction], T]) -> T:
        """Run `operation` in a read transaction, if the study still exists."""

        def run_checked(sql: Transaction) -> T:
            self.check_exists(sql, lock=False)
            return operation(sql)

        return self.database.read(run_checked)

    def write[T](self, operation: Callable[[Transaction], T]) -> T:
        """Run `operation` in a write transaction that holds the study's lock."""

        def run_locked(sql: Transaction) -> T:
            self.check_exists(sql, lock=True)
            return operation(sql)

        return self.database.write(run_locked)

    def update(
        self, definition: Definition, budget: int | None, *, allow_lower: bool = True
    ) -> StoredStudy:
        """Store `definition` and, if given, the trial `budget`. Return the updated handle.

        Unless `allow_lower` is set, a `budget` below the stored one is ignored.
        """

        def write_changes(sql: Transaction) -> None:
            write_definition(sql, self.uid, definition)
            if budget is not None:
                query = "UPDATE hpo_studies SET budget = :budget WHERE uid = :uid"
                if not allow_lower:
                    query += " AND budget < :budget"
                sql.run(query, budget=budget, uid=self.uid)

        self.write(write_changes)
        return replace(self, definition=definition)

    def load_arrays(self, name: str) -> Arrays | None:
        """Return the part `name` as it was written, or None. `StudyData` upgrades old formats."""
        return self.parse_part(name, unpack_arrays)

    def parse_part[T](self, name: str, parse: Callable[[bytes], T]) -> T | None:
        """Apply `parse` to the part `name` as an .npz archive, or return None if there is none."""
        query = "SELECT content FROM hpo_arrays WHERE uid = :uid AND name = :name ORDER BY part"
        rows = self.read(lambda sql: sql.run(query, uid=self.uid, name=name))
        if not rows:
            return None
        try:
            return parse(b"".join(chunk for (chunk,) in rows))
        except MemoryError:
            raise
        except Exception as error:  # the zip, zlib and NumPy parsers raise many exception types
            raise HpoError(
                f"The stored part {name!r} of the study {self.name!r} is damaged. Restore the "
                "database from a backup, or remove the study with `hpo delete` and run it again."
            ) from error

    def save_arrays(self, name: str, arrays: Arrays) -> None:
        """Store `arrays` as the part `name`, replacing any existing one."""
        content = pack_arrays(arrays)
        self.write(lambda sql: write_part(sql, self.uid, name, content))

    def delete(self) -> None:
        """Delete the study with its trials and parts. Do nothing if it is already deleted."""
        self.database.write(self._delete_rows)

    def _delete_rows(self, sql: Transaction) -> None:
        sql.acquire_setup_lock()
        try:
            self.check_exists(sql, lock=True)
        except StudyDeletedError:
            return
        optuna_tables.disable_id_reuse(sql)
        trial_ids = "SELECT trial_id FROM trials WHERE study_id = :id"
        for table in _TABLES_BY_TRIAL_ID:
            sql.run(f"DELETE FROM {table} WHERE trial_id IN ({trial_ids})", id=self.study_id)
        for table in _TABLES_BY_STUDY_ID:
            sql.run(f"DELETE FROM {table} WHERE study_id = :id", id=self.study_id)
        # If a copy made with Optuna has the same uid, these rows would not count as orphaned.
        _delete_hpo_rows(sql, [self.uid])
        _delete_orphaned_rows(sql)


def try_find_study(database: Database, name: str) -> StoredStudy | None:
    """Like `find_study`, but return None if the study or its database file does not exist."""
    if database.url.file and not database.url.file.exists():
        return None
    try:
        return find_study(database, name)
    except StudyNotFoundError:
        return None


def list_studies(database: Database, *, skip_unknown: bool = False) -> list[StoredStudy]:
    """Return all studies, by name.

    A study that only a later release can read raises HpoError, unless `skip_unknown` is set.
    """

    def read_studies(sql: Transaction) -> list[StoredStudy]:
        if not tables.is_ready(sql):
            return []
        studies = []
        for row in sql.run(f"{_SELECT_STUDIES} ORDER BY s.study_name"):
            try:
                studies.append(_parse_study_row(database, *row))
            except HpoError:
                if not skip_unknown:
                    raise
        return studies

    return database.read(read_studies)


def find_study(database: Database, name: str) -> StoredStudy:
    """Return the study `name`, or raise StudyNotFoundError."""

    def read_study(sql: Transaction) -> StoredStudy:
        is_ready = tables.is_ready(sql)
        if is_ready and (study := _select_study(database, sql, name)):
            return study
        if "://" in name:
            raise HpoError("A URL is not a study's name. Give a database's URL to --storage.")
        names = [row[1] for row in sql.run(_SELECT_STUDIES)] if is_ready else []
        remedy = suggest_name(name, names) or " `hpo studies` lists them, and `hpo run` starts one."
        raise StudyNotFoundError(f"There is no study {name!r} in {database.url}.{remedy}")

    return database.read(read_study)


def create_study(
    database: Database,
    name: str,
    definition: Definition,
    budget: int,
    parts: dict[str, Arrays],
    add_initial_trials: Callable[[Transaction, StoredStudy], None],
) -> StoredStudy:
    """Create a study in one transaction, or return the existing study of that `name`.

    `budget` is the total number of trials. `add_initial_trials` runs in the same transaction.
    """
    uid = uuid.uuid4().hex
    with ThreadPoolExecutor() as pool:  # compression releases the GIL
        packed_parts = dict(zip(parts, pool.map(pack_arrays, parts.values()), strict=True))

    def insert_study(sql: Transaction) -> StoredStudy:
        tables.create_tables(sql)
        if existing_study := _select_study(database, sql, name):
            return existing_study
        _delete_orphaned_rows(sql)
        study_id = _insert_optuna_study(sql, name, uid, definition)
        row = (uid, tables.FORMAT_VERSION, definition.model_dump_json(), budget)
        sql.insert("hpo_studies", "uid, format_version, definition, budget", [row])
        for part_name, content in packed_parts.items():
            write_part(sql, uid, part_name, content)
        study = StoredStudy(database, study_id, name, uid, definition)
        add_initial_trials(sql, study)
        return study

    database.create_file()
    return database.write(insert_study)


def write_definition(sql: Transaction, uid: str, definition: Definition) -> None:
    """Store `definition`, and mark the study as being in the current format."""
    sql.run(
        "UPDATE hpo_studies SET definition = :text, format_version = :format WHERE uid = :uid",
        text=definition.model_dump_json(),
        format=tables.FORMAT_VERSION,
        uid=uid,
    )


def write_part(sql: Transaction, uid: str, name: str, content: bytes) -> None:
    """Replace the part `name` by `content`, from `pack_arrays`. Empty `content` deletes it."""
    sql.run("DELETE FROM hpo_arrays WHERE uid = :uid AND name = :name", uid=uid, name=name)
    for chunk_index, start in enumerate(range(0, len(content), _CHUNK_BYTES)):
        sql.run(
            "INSERT INTO hpo_arrays (uid, name, part, content) VALUES (:uid, :name, :part, :bytes)",
            uid=uid,
            name=name,
            part=chunk_index,
            bytes=content[start : start + _CHUNK_BYTES],
        )


def _insert_optuna_study(sql: Transaction, name: str, uid: str, definition: Definition) -> int:
    """Insert the rows that Optuna and its dashboard read, and return the study's id."""
    sql.insert("studies", "study_name", [(name,)])
    study_id = sql.fetch_value("SELECT study_id FROM studies WHERE study_name = :name", name=name)
    direction = "MAXIMIZE" if definition.maximize else "MINIMIZE"
    sql.insert("study_directions", "study_id, direction, objective", [(study_id, direction, 0)])
    note_lines = definition.note.splitlines()
    attributes_by_table: dict[str, dict[str, Any]] = {
        "study_system_attributes": {
            UID_KEY: uid,
            SIGNED_KEY: True,
            "study:metric_names": [definition.score],
            "dashboard:note_ver": 1,
            # The dashboard renders the note as Markdown, in which indented lines are literal.
            "dashboard:note_str:0": "".join(f"    {line}\n" for line in note_lines),
        },
        "study_user_attributes": {
            "task": definition.task,
            "score": definition.score,
            "note": " ".join(note_lines),
        },
    }
    for table, attributes in attributes_by_table.items():
        rows = [(study_id, key, json.dumps(value)) for key, value in attributes.items()]
        sql.insert(table, "study_id, key, value_json", rows)
    return study_id


def _select_study(database: Database, sql: Transaction, name: str) -> StoredStudy | None:
    """Return the study `name` or None. Raise HpoError if a plain Optuna study has that name."""
    is_name_taken = bool(sql.run("SELECT 1 FROM studies WHERE study_name = :name", name=name))
    if rows := sql.run(f"{_SELECT_STUDIES} WHERE s.study_name = :name", name=name):
        return _parse_study_row(database, *rows[0])
    if is_name_taken:
        raise HpoError(
            f"{name!r} is an Optuna study that knn-hpo did not create, so it is left alone. "
            "Choose another name with --name."
        )
    return None


def _parse_study_row(
    database: Database, study_id: int, name: str, uid: str, format_version: int, text: str
) -> StoredStudy:
    """Build a handle from a row of `_SELECT_STUDIES`. `text` is the definition's JSON."""
    if format_version > tables.FORMAT_VERSION:
        raise HpoError(
            f"The study {name!r} is stored in format {format_version}, and this knn-hpo reads up "
            f"to {tables.FORMAT_VERSION}. Upgrade knn-hpo."
        )
    try:
        definition = Definition.model_validate_json(upgrade_definition(text, format_version))
    except ValidationError:
        raise HpoError(
            f"The study {name!r} has settings that this knn-hpo does not know. "
            "Install the release that created it."
        ) from None
    return StoredStudy(database, study_id, name, uid, definition)


def _delete_orphaned_rows(sql: Transaction) -> None:
    """Delete knn-hpo's rows for studies that no longer exist, such as those Optuna deleted."""
    rows = sql.run(f"SELECT uid FROM hpo_studies EXCEPT SELECT uid FROM ({_SELECT_STUDIES}) AS own")
    if rows:
        _delete_hpo_rows(sql, [uid for (uid,) in rows])


def _delete_hpo_rows(sql: Transaction, uids: list[str]) -> None:
    for table in tables.TABLES:
        sql.run(f"DELETE FROM {table} WHERE uid IN :uids", uids=uids)
