"""The tables that knn-hpo adds to Optuna's.

None has a foreign key into Optuna's tables, so Optuna can still delete a study. They identify a
study by a random `uid`, which is preserved when the dashboard renames the study by copying it.
"""

from hpo.errors import HpoError
from hpo.storage import optuna_tables
from hpo.storage.driver import Transaction

FORMAT_VERSION = 3  # of a stored study; see `migrations` before incrementing it

# Each table's definition after its first column, `uid`.
TABLES = {
    "hpo_studies": """format_version INTEGER NOT NULL, definition TEXT NOT NULL,
        budget INTEGER NOT NULL, sampled INTEGER NOT NULL DEFAULT 0,
        starts INTEGER NOT NULL DEFAULT 0, next_unit INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (uid)""",
    # `name` is the name of a part, and the column `part` numbers the chunks of its content.
    "hpo_arrays": "name TEXT, part INTEGER, content BYTEA NOT NULL, PRIMARY KEY (uid, name, part)",
    # One row per trial, whose token makes writes idempotent. If `uid` came first in the key,
    # Postgres would scan all of a study's tokens to look up a few.
    "hpo_written": "token BIGINT, PRIMARY KEY (token, uid)",
    "hpo_workers": """worker TEXT, host TEXT NOT NULL, pid INTEGER NOT NULL,
        ordinal INTEGER NOT NULL, trials INTEGER NOT NULL, rate DOUBLE PRECISION NOT NULL,
        seen DOUBLE PRECISION NOT NULL, PRIMARY KEY (uid, worker)""",
    "hpo_claims": "kind TEXT, item INTEGER, worker TEXT NOT NULL, PRIMARY KEY (uid, kind, item)",
}


def is_ready(sql: Transaction) -> bool:
    """Return whether all `TABLES` exist. Raise HpoError if Optuna's are of another revision."""
    table_names = sql.list_tables()
    if "alembic_version" in table_names:
        revision = sql.fetch_value("SELECT version_num FROM alembic_version")
        if revision != optuna_tables.REVISION:
            raise HpoError(
                f"The database has schema {revision}, and knn-hpo needs Optuna's "
                f"{optuna_tables.REVISION}. Use another database; or, if this one is an older "
                "Optuna's, run `optuna storage upgrade`; if a newer one's, upgrade knn-hpo."
            )
    return table_names >= TABLES.keys()


def create_tables(sql: Transaction) -> None:
    """Create Optuna's tables and `TABLES`, where they are missing."""
    sql.acquire_setup_lock()
    if not is_ready(sql):
        table_names = sql.list_tables()
        if "alembic_version" not in table_names:
            if conflicts := sorted(optuna_tables.TABLE_NAMES & table_names):
                raise HpoError(
                    f"The database has a table {conflicts[0]} of its own. Use another database."
                )
            optuna_tables.create_tables(sql)
        for name, columns in TABLES.items():
            sql.run(f"CREATE TABLE IF NOT EXISTS {name} (uid TEXT, {columns})")
    optuna_tables.disable_id_reuse(sql)
