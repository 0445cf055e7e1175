"""Processes and folders that do not outlive this process, even if it gets SIGKILL.

Each is watched by a shell that blocks on a pipe from this process. However this process ends,
the system closes the pipe, and the shell wakes and cleans up.
"""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# The command replaces the shell, so it keeps the process id. `kill 0` names the watcher's own
# process group, whose number, unlike a dead child's, cannot have been reused.
_RUN = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null'
# The pause lets the tethered processes that write there die first.
_REMOVE = 'read -r _ || sleep 1; rm -rf -- "$1"'


class Tethered(subprocess.Popen[bytes]):
    """A child process that is killed when this one ends. Ctrl-C does not reach it."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        super().__init__(
            ["/bin/sh", "-c", _RUN, "sh", *command],
            stdin=subprocess.PIPE,
            start_new_session=True,
            **options,
        )

    def end(self, grace: float = 0) -> None:
        """End the process and its children: by SIGTERM for `grace` seconds, then by SIGKILL."""
        try:
            if grace:
                self.terminate()
                self.wait(grace)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()
            self.wait()
            assert self.stdin is not None
            self.stdin.close()


@contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    """Make a temporary folder that is removed after the block, or when this process dies."""
    folder = tempfile.mkdtemp(prefix=prefix)
    command = ["/bin/sh", "-c", _REMOVE, "sh", folder]
    remover = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield Path(folder)
    finally:
        remover.communicate(b"\n")
