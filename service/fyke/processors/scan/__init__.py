"""The scan job: text in, matches out, from Kafka or from files."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fyke.processors.base import Job
    from fyke.settings import Settings


def jobs(settings: "Settings") -> "list[Job]":
    """Load and compile the rules. Return a job for each input, and one for the chain."""
    # Commands that only read files import this package too, and need none of this.
    from fyke.processors.scan.job import make_jobs

    return make_jobs(settings)
