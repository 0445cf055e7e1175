"""The broker that tests share. Each test gives its topics and groups names of their own."""

import os
from contextlib import ExitStack

import pytest

from fyke.local.broker import Cluster
from fyke.local.jars import BrokerUnavailable, jars, java

KAFKA_IMAGE = "confluentinc/cp-kafka:8.0.0"  # Apache Kafka 4.0


def _docker_answers():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


def _start_container(stack):
    from testcontainers.community.kafka import KafkaContainer

    container = KafkaContainer(KAFKA_IMAGE).with_kraft()
    container.with_envs(
        KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR="1",
        KAFKA_TRANSACTION_STATE_LOG_MIN_ISR="1",
        KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS="3",
        KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS="1000",
        KAFKA_LOG_CLEANER_BACKOFF_MS="500",
    )
    stack.callback(container.stop)
    return container.start(timeout=120).get_bootstrap_server()


@pytest.fixture(scope="session")
def local_kafka():
    """`Cluster`, for a test that needs brokers of its own. Skips without Java; fails in CI."""
    try:
        java()
        jars()
    except BrokerUnavailable as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    return Cluster


@pytest.fixture(scope="session")
def kafka(request):
    """The address of one Apache Kafka broker: in a container if Docker runs, else on Java."""
    with ExitStack() as stack:
        if _docker_answers():
            yield _start_container(stack)
        else:
            yield stack.enter_context(request.getfixturevalue("local_kafka")()).bootstrap
