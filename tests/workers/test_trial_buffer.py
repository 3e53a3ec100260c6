"""When a worker flushes its trials, and which of the other workers' trials it fetches."""

from dataclasses import replace

import pytest

from hpo.storage import leases
from hpo.workers import trial_buffer
from hpo.workers.trial_buffer import TrialBuffer
from tests.service.harness import ServiceFixture
from tests.storage.test_contract import make_trial


@pytest.mark.parametrize(("silent_seconds", "quota"), [(0, 500), (10, 400), (1000, 500)])
def test_quota_accounts_for_unwritten_trials_of_other_workers(
    tmp_path, storage, monkeypatch, silent_seconds, quota
):
    """The other worker scores 20 trials per second, unless its heartbeat is long overdue."""
    monkeypatch.setattr(trial_buffer, "BATCH_SECONDS", 100)
    monkeypatch.setattr(leases, "_IS_LIVE", "uid = :uid")  # disables the heartbeat timeout
    study = ServiceFixture(tmp_path, storage).create_study()
    study.set_total(1001)
    buffer = TrialBuffer(study.stored, "first")
    TrialBuffer(study.stored, "other")
    update = "UPDATE hpo_workers SET rate = 20, seen = {now} - :silent WHERE worker = 'other'"
    study.stored.write(lambda sql: sql.run(update, silent=silent_seconds))
    buffer.flush_and_claim()
    buffer.add_grid_batch(0, [None] * (quota - 30))
    assert not buffer.needs_flush
    buffer.add_grid_batch(0, [None] * 31)
    assert buffer.needs_flush


def test_busy_worker_fetches_best_and_latest_trials_and_new_worker_fetches_all(tmp_path, storage):
    study = ServiceFixture(tmp_path, storage).create_study().stored
    busy_buffer = TrialBuffer(study, "busy")
    other_buffer = TrialBuffer(study, "other")
    for token in range(800):
        other_buffer.add_trial(replace(make_trial(token % 200, value=token), token=token))
    other_buffer.flush_and_claim()
    busy_buffer.add_trial(replace(make_trial(0, value=1e6), token=800))
    busy_buffer.flush_and_claim()
    values = [trial.value for trial in busy_buffer.fetch_new_trials()]
    assert len(values) < 800
    assert values[:10] == list(range(10))
    assert values[-1] == 799
    new_buffer = TrialBuffer(study, "new")
    new_buffer.flush_and_claim()
    assert len(new_buffer.fetch_new_trials()) == 801
    assert new_buffer.counts.done == busy_buffer.counts.done == 801
