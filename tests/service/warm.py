"""Imported once by the process that `forked` copies: loads fyke and the kernels of a worker."""

import gc
import os
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # A copy of a process has none of its threads.

_SETTINGS = """
scan = { rules = "rules.toml", inputs = [{ topic = "in", framing = "chunks" }] }
learn.steps = "steps"
learn.model.q = { algorithm = "q-learning", actions = 2 }
learn.model.r = { algorithm = "rmax", actions = 2, reward_range = [0, 1] }
"""
_RULES = 'rule = [{ pattern = "a" }, { pattern = "b+", report = "matches" }]'


def _load():
    import fyke.runtime.serve  # noqa: F401
    from fyke.runtime.jobs import make_jobs
    from fyke.settings import load

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.toml").write_text(_RULES)
        Path(folder, "fyke.toml").write_text(_SETTINGS)
        for job in make_jobs(load(Path(folder, "fyke.toml"))):
            job.warm_up()
    gc.freeze()


_load()
