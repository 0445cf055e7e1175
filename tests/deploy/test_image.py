"""Runs a built image with buildah, as root. docs/operations.md has the commands."""

import os
import subprocess
import urllib.request
from pathlib import Path

import pytest

from fyke.local.ports import HOST, free_port
from fyke.local.tether import Tethered
from tests.service.driver import Service, transition
from tests.support import program

IMAGE = os.environ.get("FYKE_TEST_IMAGE")
USER = 10001
# buildah has no option for a read-only root, so the root is mounted that way around it.
# buildah 1.28 then panics while it cleans up, so its exit status says nothing.
READ_ONLY = ["unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"']


def buildah(*args):
    return subprocess.check_output([program("buildah"), *args], text=True).strip()


@pytest.fixture
def inside(tmp_path):
    """The start of a command line that runs in a container, with `tmp_path` as /etc/fyke."""
    container = buildah("from", "--pull-never", IMAGE)
    root = Path(buildah("mount", container))
    (root / "etc/fyke").mkdir()
    (root / "run/.containerenv").touch()
    tmp_path.chmod(0o755)
    settings = f"--volume={tmp_path}:/etc/fyke:ro"  # The cache is the image's own volume.
    yield [*READ_ONLY, root, "buildah", "run", "--network=host", settings, container, "--"]
    buildah("rm", container)


@pytest.mark.skipif(not IMAGE, reason="FYKE_TEST_IMAGE names no image")
@pytest.mark.timeout(900)
def test_the_image_scans_and_learns_and_compiles_only_once(kafka, tmp_path, inside):
    probe = subprocess.run([*inside, "sh", "-c", "id -u; touch /tmp/x"], capture_output=True)
    assert probe.stdout == b"%d\n" % USER and b"Read-only" in probe.stderr

    port, logs = free_port(), []
    with Service(kafka, tmp_path) as service:
        models = {"m": {"algorithm": "rmax", "actions": 2, "reward_range": [0, 1]}}
        more = {"kafka": {"session_timeout_ms": 3000}, "http": {"port": port}}
        service.configure({"e": r"ERROR \d"}, models, scan={"rules": "rules.toml"}, **more)
        for run, chunk in enumerate([b"ERR", b"OR 5"], 1):
            logs.append(tmp_path / f"run-{run}.log")
            with logs[-1].open("wb") as log:
                worker = Tethered([*inside, "fyke", "serve", "/etc/fyke/fyke.toml"], stderr=log)
            try:
                service.produce(service.chunks, [(b"app", chunk)])
                service.produce(service.transitions, [(b"m", transition("s", 1, 1.0, "s"))])
                service.until(service.members, "worker", deadline=600)
                service.settle()
                assert service.policy("m", updates=run)["best"] == [1]
                with urllib.request.urlopen(f"http://{HOST}:{port}/") as page:
                    assert b"page.js" in page.read()
            finally:
                worker.end(grace=30)
        assert [match["end"] for match in service.matches()] == [7]
    assert ["compiling the" in log.read_text() for log in logs] == [True, False]
