"""The short run of the fault harness, and proof that it can fail."""

import pytest

from tests.faults.harness import BROKER_FAULTS, WORKER_FAULTS, Harness, schedule
from tests.faults.verdict import WrongOutput
from tests.service.driver import Service


@pytest.mark.timeout(600)
def test_every_kind_of_fault_on_three_brokers(local_kafka, tmp_path):
    kinds = WORKER_FAULTS | BROKER_FAULTS
    with local_kafka(3) as cluster, Service(cluster.bootstrap, tmp_path) as service:
        covered = Harness(service, 1, cluster).run(schedule(len(kinds), 1, kinds), print)
    assert all(covered.values()), covered


def test_a_rolling_restart_of_three_workers(service):
    assert Harness(service, 2).run(["rolling_restart"])["matches"] > 100


def test_it_fails_without_fencing(service):
    with pytest.raises(WrongOutput, match=r"matches.*: [1-9]\d* too many"):
        Harness(service, 3, sabotage="fencing").run(["freeze_before_commit"] * 2)


def test_it_fails_without_the_state_write(service):
    with pytest.raises(WrongOutput, match=r"matches.* [1-9]\d* missing"):
        Harness(service, 4, sabotage="state").run(["kill_in_commit"])
