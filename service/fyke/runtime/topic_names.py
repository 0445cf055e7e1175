"""The topics that some settings need, worked out without a broker."""

from fyke.runtime.jobs import make_jobs
from fyke.settings import Settings


def topic_names(settings: Settings) -> list[str]:
    """Return every topic that a worker reads or writes. This loads and compiles the rules."""
    names = []
    for job in make_jobs(settings):
        names += [job.input, settings.kafka.state_topic(job.input), *job.side_inputs]
        names += [output.name for output in job.outputs]
    return list(dict.fromkeys([*names, settings.kafka.rejected]))
