"""From settings to the jobs that they describe."""

from fyke.processors.base import Job
from fyke.settings import Settings


def make_jobs(settings: Settings) -> list[Job]:
    """Return a job for each input. This loads and compiles the rules."""
    jobs: list[Job] = []
    if settings.scan:
        from fyke.processors import scan

        jobs += scan.jobs(settings)
    if settings.learn:
        from fyke.processors import learn

        jobs += learn.jobs(settings)
    return jobs
