"""Learning as a service: transitions and steps in, policies out."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fyke.processors.base import Job
    from fyke.settings import Settings


def jobs(settings: "Settings") -> "list[Job]":
    """Return the jobs of the `[learn]` section: first the transitions', then any of the steps."""
    if settings.learn is None:
        return []
    from fyke.processors.learn.job import LearnJob, StepsJob

    kinds = (LearnJob, StepsJob) if settings.learn.steps else (LearnJob,)
    return [kind(settings.learn, settings.kafka.group) for kind in kinds]
