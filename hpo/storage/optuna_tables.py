"""Optuna's tables, as `RDBStorage` creates them. A test compares the two.

Creating them here takes one transaction. Optuna takes many, and fails if two processes race.
"""

from importlib.metadata import version

from hpo.storage.driver import Transaction

REVISION = "v3.2.0.a"  # the Alembic revision
_SCHEMA_VERSION = 12
# The tables whose ids must never be reused, with their primary keys.
_AUTOINCREMENT_KEYS = {"studies": "study_id", "trials": "trial_id"}
_STUDY_ID_OFFSET = 1000

_ENUMS = {
    "studydirection": ("NOT_SET", "MINIMIZE", "MAXIMIZE"),
    "trialstate": ("RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING"),
    "trialvaluetype": ("FINITE", "INF_POS", "INF_NEG"),
    "trialintermediatevaluetype": ("FINITE", "INF_POS", "INF_NEG", "NAN"),
}
_STUDY_FK = "FOREIGN KEY(study_id) REFERENCES studies (study_id)"
_TRIAL_FK = "FOREIGN KEY(trial_id) REFERENCES trials (trial_id)"
_ATTRIBUTE = '"key" VARCHAR(512), value_json TEXT'
_STUDY_ATTRIBUTES = f'study_id INTEGER, {_ATTRIBUTE}, UNIQUE (study_id, "key"), {_STUDY_FK}'
_TRIAL_ATTRIBUTES = f'trial_id INTEGER, {_ATTRIBUTE}, UNIQUE (trial_id, "key"), {_TRIAL_FK}'
# Each table's primary key, and the rest of its definition.
_TABLES = {
    "studies": ("study_id", "study_name VARCHAR(512) NOT NULL"),
    "study_directions": (
        "study_direction_id",
        "direction {studydirection} NOT NULL, study_id INTEGER NOT NULL, "
        f"objective INTEGER NOT NULL, UNIQUE (study_id, objective), {_STUDY_FK}",
    ),
    "study_system_attributes": ("study_system_attribute_id", _STUDY_ATTRIBUTES),
    "study_user_attributes": ("study_user_attribute_id", _STUDY_ATTRIBUTES),
    "trials": (
        "trial_id",
        "number INTEGER, study_id INTEGER, state {trialstate} NOT NULL, "
        f"datetime_start {{time}}, datetime_complete {{time}}, {_STUDY_FK}",
    ),
    "trial_heartbeats": (
        "trial_heartbeat_id",
        f"trial_id INTEGER NOT NULL, heartbeat {{time}} NOT NULL, UNIQUE (trial_id), {_TRIAL_FK}",
    ),
    "trial_intermediate_values": (
        "trial_intermediate_value_id",
        "trial_id INTEGER NOT NULL, step INTEGER NOT NULL, intermediate_value FLOAT, "
        "intermediate_value_type {trialintermediatevaluetype} NOT NULL, "
        f"UNIQUE (trial_id, step), {_TRIAL_FK}",
    ),
    "trial_params": (
        "param_id",
        "trial_id INTEGER, param_name VARCHAR(512), param_value FLOAT, distribution_json TEXT, "
        f"UNIQUE (trial_id, param_name), {_TRIAL_FK}",
    ),
    "trial_system_attributes": ("trial_system_attribute_id", _TRIAL_ATTRIBUTES),
    "trial_user_attributes": ("trial_user_attribute_id", _TRIAL_ATTRIBUTES),
    "trial_values": (
        "trial_value_id",
        "trial_id INTEGER NOT NULL, objective INTEGER NOT NULL, value FLOAT, "
        f"value_type {{trialvaluetype}} NOT NULL, UNIQUE (trial_id, objective), {_TRIAL_FK}",
    ),
}
TABLE_NAMES = {*_TABLES, "version_info"}


def create_tables(sql: Transaction) -> None:
    """Create all of Optuna's types, tables and indexes."""
    column_types = _create_column_types(sql)
    key_type = "SERIAL" if sql.is_postgres else "INTEGER"
    for table, (key, columns) in _TABLES.items():
        needs_autoincrement = table in _AUTOINCREMENT_KEYS and not sql.is_postgres
        sql.run(
            f"CREATE TABLE {table} ({key} {key_type} NOT NULL, {columns.format(**column_types)}, "
            f"PRIMARY KEY ({key}{' AUTOINCREMENT' if needs_autoincrement else ''}))"
        )
    sql.run("CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name)")
    sql.run("CREATE INDEX ix_trials_study_id ON trials (study_id)")
    sql.run(
        "CREATE TABLE version_info (version_info_id INTEGER NOT NULL, schema_version INTEGER, "
        "library_version VARCHAR(256), PRIMARY KEY (version_info_id), CHECK (version_info_id=1))"
    )
    row = (1, _SCHEMA_VERSION, version("optuna"))
    sql.insert("version_info", "version_info_id, schema_version, library_version", [row])
    sql.run(
        "CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL, "
        "CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num))"
    )
    sql.insert("alembic_version", "version_num", [(REVISION,)])


def find_tables_reusing_ids(sql: Transaction) -> list[str]:
    """Return the tables in which a new row could get the id of a deleted one (SQLite only)."""
    if sql.is_postgres:
        return []
    query = "SELECT name FROM sqlite_master WHERE name IN :names AND sql NOT LIKE '%AUTOINCREMENT%'"
    return [name for (name,) in sql.run(query, names=list(_AUTOINCREMENT_KEYS))]


def disable_id_reuse(sql: Transaction) -> None:
    """Rebuild the tables that reuse ids with AUTOINCREMENT, which then also applies to Optuna.

    Otherwise a dashboard tab that is open on a deleted study would show, or delete, the next one.
    """
    for table in find_tables_reusing_ids(sql):
        query = (
            "SELECT sql FROM sqlite_master WHERE tbl_name = :table AND sql NOT NULL ORDER BY rowid"
        )
        create_table, *create_indexes = (statement for (statement,) in sql.run(query, table=table))
        key = _AUTOINCREMENT_KEYS[table]
        # The table is recreated under its own name, since a rename would rewrite references to it.
        sql.run(f"CREATE TABLE hpo_rebuilding AS SELECT * FROM {table}")
        sql.run(f"DROP TABLE {table}")
        sql.run(create_table.replace(f"PRIMARY KEY ({key})", f"PRIMARY KEY ({key} AUTOINCREMENT)"))
        sql.run(f"INSERT INTO {table} SELECT * FROM hpo_rebuilding")
        sql.run("DROP TABLE hpo_rebuilding")
        for statement in create_indexes:
            sql.run(statement)
        if table == "studies":  # the ids of studies that were already deleted are unknown
            max_id = sql.fetch_value("SELECT coalesce(max(study_id), 0) FROM studies")
            sql.run("DELETE FROM sqlite_sequence WHERE name = 'studies'")
            sql.insert("sqlite_sequence", "name, seq", [(table, max_id + _STUDY_ID_OFFSET)])


def allocate_trial_ids(sql: Transaction, count: int) -> list[int]:
    """Return `count` unused trial ids in ascending order. Insert them in the same transaction."""
    if sql.is_postgres:
        next_id = "nextval(pg_get_serial_sequence('trials', 'trial_id'))"
        rows = sql.run(f"SELECT {next_id} FROM generate_series(1, :count)", count=count)
        return sorted(trial_id for (trial_id,) in rows)
    disable_id_reuse(sql)
    last_id = sql.fetch_value("SELECT seq FROM sqlite_sequence WHERE name = 'trials'") or 0
    return list(range(last_id + 1, last_id + 1 + count))


def _create_column_types(sql: Transaction) -> dict[str, str]:
    """Create Postgres's enum types, and return the SQL type for each placeholder in `_TABLES`."""
    if not sql.is_postgres:
        enum_types = {name: f"VARCHAR({max(map(len, labels))})" for name, labels in _ENUMS.items()}
        return enum_types | {"time": "DATETIME"}
    for name, labels in _ENUMS.items():
        # Dropping the tables does not drop their types.
        if sql.fetch_value("SELECT to_regtype(:name)", name=name) is None:
            sql.run(f"CREATE TYPE {name} AS ENUM {labels}")
    return {name: name for name in _ENUMS} | {"time": "TIMESTAMP WITHOUT TIME ZONE"}
