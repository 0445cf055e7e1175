"""fyke commands as copies of one process that has already loaded the kernels.

Loading them is most of a worker's start, and tests of faults start hundreds. A copy is a process
of its own that runs the real command, with no settings, state or connection from before.
"""

import multiprocessing
import os
import subprocess
import sys
import threading
from signal import SIGTERM

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.service.warm"])


def _end_with_the_test():
    multiprocessing.parent_process().join()
    os._exit(1)


def _run(arguments, log_path, env, prepare):
    from fyke.cli.main import main

    with open(log_path, "ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    os.setsid()
    os.environ.update(env)
    sys.argv[:] = ["fyke", *arguments]
    threading.Thread(target=_end_with_the_test, daemon=True).start()
    if prepare:
        prepare()
    main()


class Forked:
    """Behaves like `Tethered`. The copy calls `prepare`, if given, before the command."""

    def __init__(self, arguments, log_path, env, prepare=None):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, log_path, env, prepare))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("fyke", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(SIGTERM)

    def end(self):
        self._process.kill()
        self.wait()
