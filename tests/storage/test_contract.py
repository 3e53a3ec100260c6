"""The storage contract, on both backends."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import numpy as np
import optuna
import pytest
from optuna.distributions import (
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
)
from optuna.storages._rdb.models import BaseModel
from sqlalchemy import create_engine, inspect, text

import hpo
from hpo.errors import HpoError
from hpo.storage import leases, studies, tables, trial_budget, trials
from hpo.storage.database import Database
from hpo.storage.trial_budget import TrialCounts
from hpo.storage.trials import EncodedParam, NewTrial
from hpo.storage.url import StorageURL
from tests.service.harness import ServiceFixture
from tests.storage.proxy import COMMIT, FaultInjectionProxy
from tests.support import wait_until

DISTRIBUTIONS = {
    "k": IntDistribution(1, 200, log=True),
    "soft_zero": FloatDistribution(0, 1),
    "vote": CategoricalDistribution(["count", "presence"]),
}
STARTED, FINISHED = datetime(2024, 5, 1, 6, 30), datetime(2024, 5, 1, 6, 30, 1, 250)
ATTRIBUTES = {"sigma": 1e-300, "note": "ʻIʻiwi\t'; -- \\ \" \0 :k %s {now}"}
on_postgres = pytest.mark.parametrize("storage", ["postgres"], indirect=True)


@pytest.fixture(scope="module")
def definition(tmp_path_factory):
    directory = tmp_path_factory.mktemp("definition")
    return ServiceFixture(directory, f"sqlite:///{directory}/studies.db").create_study().definition


@pytest.fixture
def create_study(storage, definition):
    def create_study(name="birds", budget=100, url=storage, add_trials=lambda *_: None):
        return studies.create_study(
            Database(StorageURL.parse(url)), name, definition, budget, {}, add_trials
        )

    return create_study


def make_params(token):
    return {"k": token + 1, "soft_zero": 1 / (token + 3), "vote": "presence"}


def make_trial(token, value=0.1 + 0.2, queued_id=None):
    encoded_params = [
        EncodedParam(
            name,
            distribution.to_internal_repr(make_params(token)[name]),
            distribution_to_json(distribution),
        )
        for name, distribution in DISTRIBUTIONS.items()
    ]
    return NewTrial(token, encoded_params, value, ATTRIBUTES, STARTED, FINISHED, queued_id)


def insert_trials(study, batch, previous=None):
    return study.write(
        lambda sql: trial_budget.insert_trials(sql, study, previous or TrialCounts(), batch)
    )


def count_trials(study, previous=None):
    return study.read(lambda sql: trial_budget.count_trials(sql, study, previous or TrialCounts()))


def read_trials(study):
    return study.read(lambda sql: trials.read_trials(sql, study.study_id))


def to_sqlalchemy_url(storage):
    return storage.replace("postgresql://", "postgresql+psycopg://")


def load_optuna_study(storage, name="birds"):
    return optuna.load_study(study_name=name, storage=to_sqlalchemy_url(storage))


def read_trial_rows(study, study_id):
    """Return all rows of a study's trials by table, without the id columns."""

    def read(sql):
        rows_by_table = {}
        for table in ("trials", *studies._TABLES_BY_TRIAL_ID):
            names = [column.name for column in BaseModel.metadata.tables[table].columns]
            columns = ", ".join(f"d.{name}" for name in names if not name.endswith("_id"))
            rows_by_table[table] = sorted(
                sql.run(
                    f"SELECT t.number, {columns} FROM trials t JOIN {table} d USING (trial_id) "
                    "WHERE t.study_id = :id",
                    id=study_id,
                )
            )
        return rows_by_table

    return study.database.read(read)


def count_hpo_rows(database):
    count = "SELECT count(*) FROM {}"
    return database.read(
        lambda sql: [sql.fetch_value(count.format(table)) for table in tables.TABLES]
    )


def test_direct_writes_equal_optunas(create_study, storage):
    hpo_study = create_study()
    optuna_study = optuna.create_study(study_name="theirs", storage=to_sqlalchemy_url(storage))
    insert_trials(hpo_study, [make_trial(token) for token in range(3)])
    hpo_study.write(lambda sql: trials.enqueue_trials(sql, hpo_study.study_id, 3, [{"k": 7}]))
    for token in range(3):
        trial = optuna.trial.create_trial(
            params=make_params(token),
            distributions=DISTRIBUTIONS,
            value=0.1 + 0.2,
            user_attrs=ATTRIBUTES,
            system_attrs={"hpo:signature": [hpo_study.uid, token]},
        )
        trial.datetime_start, trial.datetime_complete = (
            timestamp.replace(tzinfo=UTC).astimezone().replace(tzinfo=None)
            for timestamp in (STARTED, FINISHED)
        )
        optuna_study.add_trial(trial)
    optuna_study.enqueue_trial({"k": 7})
    written = read_trial_rows(hpo_study, hpo_study.study_id)
    assert len(written["trial_params"]) == 9
    assert written == read_trial_rows(hpo_study, optuna_study._study_id)
    assert read_trials(hpo_study) == [
        trials.Trial(n, 0.1 + 0.2, STARTED, FINISHED, make_params(n), ATTRIBUTES) for n in range(3)
    ]


def test_the_schema_equals_optunas(create_study, storage, request, tmp_path):
    def describe_schema(url):
        engine = create_engine(to_sqlalchemy_url(url))
        inspector = inspect(engine)
        aspects = ("columns", "pk_constraint", "foreign_keys", "indexes", "unique_constraints")
        descriptions = {
            table: [repr(getattr(inspector, f"get_{aspect}")(table)) for aspect in aspects]
            for table in set(inspector.get_table_names()) - tables.TABLES.keys()
        }
        with engine.connect() as connection:
            versions = connection.execute(text("SELECT * FROM version_info, alembic_version")).all()
        return descriptions, versions, inspector.get_enums() if url.startswith("postgres") else None

    other = f"sqlite:///{tmp_path}/other.db"
    if storage.startswith("postgres"):
        other = request.getfixturevalue("postgres").create_database()
    optuna.storages.RDBStorage(to_sqlalchemy_url(other))
    create_study()
    assert describe_schema(storage) == describe_schema(other)


def test_insert_respects_the_budget_and_skips_duplicates(create_study):
    study = create_study(budget=5)
    first = insert_trials(study, [make_trial(0), make_trial(1), make_trial(1)])
    assert (len(first.ids), first.all_accepted, first.counts.capacity) == (2, True, 3)
    assert insert_trials(study, [make_trial(0), make_trial(1)], first.counts).ids == []
    last = insert_trials(study, [make_trial(token) for token in range(9)], first.counts)
    assert (len(last.ids), last.all_accepted, last.counts.is_finished) == (3, False, True)
    assert [(t.number, t.params["k"]) for t in read_trials(study)] == [(n, n + 1) for n in range(5)]


def test_trial_numbers_account_for_optunas_writes(create_study, storage):
    study = create_study()
    counts = insert_trials(study, [make_trial(0)]).counts
    load_optuna_study(storage).add_trial(optuna.trial.create_trial(value=1.0))
    counts = insert_trials(study, [make_trial(1)], counts).counts
    assert [trial.number for trial in load_optuna_study(storage).trials] == [0, 1, 2]
    assert (counts.done, len(counts.recent_ids)) == (2, 1)


def test_counts_stay_incremental_with_a_running_trial(create_study, storage):
    study, optuna_study = create_study(), load_optuna_study(storage)
    running_trial = optuna_study.ask()
    counts = count_trials(
        study, insert_trials(study, [make_trial(token) for token in range(20)]).counts
    )
    assert (counts.done, counts.recent_ids) == (20, ())
    optuna_study.tell(running_trial, 0.5)
    counts = count_trials(study, counts)
    assert (counts.done, len(counts.recent_ids), counts.next_number) == (20, 0, 21)
    assert counts.unfinished_ids == ()


def test_a_queued_trial_reserves_capacity_and_finishes_once(create_study, storage):
    study = create_study(budget=3)
    load_optuna_study(storage).enqueue_trial({"k": 1}, user_attrs={"why": "manual"})
    counts = insert_trials(study, [make_trial(token) for token in range(1, 9)]).counts
    (waiting_id,) = counts.waiting_ids
    assert (counts.done, counts.is_finished) == (2, False)
    assert insert_trials(study, [make_trial(0, 0.25, waiting_id)], counts).counts.is_finished
    assert insert_trials(study, [make_trial(0, 0.75, waiting_id)], counts).ids == []
    finished_trial = load_optuna_study(storage).trials[0]
    assert (finished_trial.value, finished_trial.user_attrs["why"]) == (0.25, "manual")


def test_claims_expire_with_their_worker(create_study):
    study = create_study()

    def claim_work(sql, worker):
        leases.register_worker(sql, study.uid, worker)
        units = leases.claim_units(sql, study.uid, worker, 2, 5)
        return units, leases.claim_queued(sql, study.uid, worker, [7, 8])

    assert study.write(lambda sql: claim_work(sql, "a")) == ([0, 1], 7)
    assert study.write(lambda sql: claim_work(sql, "b")) == ([2, 3], 8)
    assert study.write(lambda sql: claim_work(sql, "b")) == ([2, 3], 8)
    assert study.write(lambda sql: claim_work(sql, "c")) == ([4], None)
    study.write(lambda sql: sql.run("UPDATE hpo_workers SET seen = seen - 60 WHERE worker = 'a'"))
    assert study.write(lambda sql: claim_work(sql, "d")) == ([0, 1], 7)
    study.write(lambda sql: leases.unregister_worker(sql, study.uid, "b"))
    assert study.write(lambda sql: claim_work(sql, "e")) == ([2, 3], 8)


def test_arrays_round_trip_in_several_chunks(create_study, monkeypatch):
    monkeypatch.setattr(studies, "_CHUNK_BYTES", 1000)
    study, values = create_study(), np.random.default_rng(0).random((50, 40))
    study.save_arrays("some", {"old": values})
    study.save_arrays("some", {"values": values, "names": np.array(["ʻIʻiwi"])})
    loaded = study.load_arrays("some")
    assert loaded.keys() == {"values", "names"}
    assert np.array_equal(loaded["values"], values)
    assert study.load_arrays("other") is None


def test_study_creation_is_atomic(create_study, storage):
    def insert_and_interrupt(sql, study):
        trial_budget.insert_trials(sql, study, TrialCounts(), [make_trial(0)])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        create_study(add_trials=insert_and_interrupt)
    assert hpo.list_studies(storage=storage) == []
    assert read_trials(create_study()) == []


def test_a_read_is_isolated_from_a_concurrent_delete(create_study):
    study, other = create_study(), create_study()

    def read(sql):
        other.delete()
        return trial_budget.count_trials(sql, study, TrialCounts())

    assert study.read(read).budget == 100
    with pytest.raises(studies.StudyDeletedError):
        count_trials(study)


@pytest.mark.parametrize("deleter", ["hpo", "optuna"])
def test_a_deleted_study_rejects_writes_and_leaves_no_rows(create_study, storage, deleter):
    old = create_study()
    old.save_arrays("some", {"values": np.arange(3)})
    insert_trials(old, [make_trial(0)])
    if deleter == "hpo":
        old.delete()
    else:
        optuna.delete_study(study_name="birds", storage=to_sqlalchemy_url(storage))
    successor = create_study()
    with pytest.raises(studies.StudyDeletedError):
        insert_trials(old, [make_trial(1)])
    old.delete()
    assert read_trials(successor) == []
    assert sum(count_hpo_rows(successor.database)) == 1


def test_plain_optuna_studies_are_not_modified(create_study, storage):
    url = to_sqlalchemy_url(storage)
    optuna_study = optuna.create_study(study_name="theirs", storage=url)
    optuna_study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=3)
    study = create_study()
    insert_trials(study, [make_trial(0)])
    optuna.copy_study(
        from_study_name="birds", from_storage=url, to_storage=url, to_study_name="copy"
    )
    before = [load_optuna_study(storage, name).trials for name in ("theirs", "copy")]
    for name in ("theirs", "copy"):
        with pytest.raises(HpoError, match="left alone"):
            create_study(name)
    study.delete()
    assert hpo.list_studies(storage=storage) == []
    assert not any(count_hpo_rows(study.database))
    assert [load_optuna_study(storage, name).trials for name in ("theirs", "copy")] == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE hpo_studies SET format_version = 99", "format 99.*Upgrade"),
        ("UPDATE hpo_studies SET definition = '{\"new\": true}'", "Install the release"),
        ("UPDATE alembic_version SET version_num = 'v2.6.0.a'", "optuna storage upgrade"),
    ],
)
def test_an_unknown_format_is_rejected(create_study, storage, change, message):
    create_study().write(lambda sql: sql.run(change))
    with pytest.raises(HpoError, match=message):
        hpo.load_study("birds", storage=storage)


def test_conflicting_tables_are_rejected(create_study, storage):
    database = Database(StorageURL.parse(storage))
    database.create_file()
    database.write(lambda sql: sql.run("CREATE TABLE trials (verdict TEXT)"))
    with pytest.raises(HpoError, match="table trials of its own"):
        create_study()


@on_postgres
def test_a_batch_reads_few_rows_of_a_large_study(create_study):
    study, counts = create_study(budget=10_000), TrialCounts()
    touched = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"

    def write_and_read(sql, first):
        before = sql.fetch_value(touched)
        result = trial_budget.insert_trials(
            sql, study, counts, [make_trial(first + i) for i in range(10)]
        )
        assert len(trials.read_trials(sql, study.study_id, ids=result.ids)) == 10
        return result.counts, sql.fetch_value(touched) - before

    for first in range(
        0, 200, 10
    ):  # Postgres first plans the statements while the tables are small
        counts, _ = study.write(partial(write_and_read, first=first))
    counts = insert_trials(study, [make_trial(token) for token in range(200, 6000)], counts).counts
    assert study.write(partial(write_and_read, first=6000))[1] < 3000


@on_postgres
@pytest.mark.parametrize("lost", ["request", "response"])
def test_every_write_survives_losing_its_commit(create_study, storage, postgres, lost):
    commits = []

    def drop_alternate_commits(sent):
        if sent.endswith(COMMIT) and b"lock_timeout" in sent:
            commits.append(sent)
            return lost if len(commits) % 2 else None

    with closing(FaultInjectionProxy(postgres, storage, drop_alternate_commits)) as proxy:
        study = create_study(
            url=proxy.url,
            add_trials=lambda sql, s: trial_budget.insert_trials(
                sql, s, TrialCounts(), [make_trial(0)]
            ),
        )
        assert study.write(lambda sql: leases.register_worker(sql, study.uid, "a")) == 0
        assert study.write(lambda sql: leases.claim_units(sql, study.uid, "a", 2, 9)) == [0, 1]
        assert insert_trials(study, [make_trial(1), make_trial(2)]).counts.done == 3
        assert [trial.params["k"] for trial in read_trials(study)] == [1, 2, 3]
        study.delete()
    assert proxy.failures == [lost] * 5
    assert hpo.list_studies(storage=storage) == []


@on_postgres
@pytest.mark.slow
def test_a_writer_that_stalls_inside_its_write_loses_the_lock(create_study, storage, postgres):
    study, stalled = create_study(), threading.Event()

    def stall_first_write(sent):
        if b"trial_params" in sent and not stalled.is_set():
            stalled.set()
            return "stall"

    with (
        ThreadPoolExecutor() as pool,
        closing(FaultInjectionProxy(postgres, storage, stall_first_write)) as proxy,
    ):
        slow = pool.submit(insert_trials, create_study(url=proxy.url), [make_trial(0)])
        wait_until(stalled.is_set)
        insert_trials(study, [make_trial(1)])
        proxy.resume_event.set()
        slow.result()
    assert [trial.params["k"] for trial in read_trials(study)] == [2, 1]
