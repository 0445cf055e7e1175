"""Find a Java that can run Apache Kafka, and fetch Kafka's jars through Maven, once."""

import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fyke.core.errors import FykeError
from fyke.core.paths import cache_dir

KAFKA_VERSION = "4.4.0"
OLDEST_JAVA = 17


class BrokerUnavailable(FykeError):
    """This machine lacks something that Apache Kafka needs."""


@functools.cache
def java() -> str:
    """Return the Java under JAVA_HOME or else on PATH, whichever is first to be new enough."""
    home = os.environ.get("JAVA_HOME")
    candidates = [home and shutil.which("java", path=Path(home, "bin")), shutil.which("java")]
    found = "none was found"
    for candidate in filter(None, candidates):
        banner = subprocess.run([candidate, "-version"], capture_output=True, text=True).stderr
        if version := re.search(r'version "(?:1\.)?(\d+)', banner):
            if int(version[1]) >= OLDEST_JAVA:
                return candidate
            found = f"{candidate} is Java {version[1]}"
    raise BrokerUnavailable(f"Apache Kafka needs Java {OLDEST_JAVA} or later, and {found}")


def jars() -> Path:
    """Return the folder of Kafka's jars, which is either complete or absent."""
    folder = cache_dir() / f"kafka-{KAFKA_VERSION}"
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.parent / "kafka.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                _fetch(folder)
    return folder


def _fetch(folder: Path) -> None:
    maven = shutil.which("mvn")
    if maven is None:
        raise BrokerUnavailable("Maven fetches Apache Kafka's jars, and `mvn` is not on PATH")
    print(f"Fetching Apache Kafka {KAFKA_VERSION} through Maven, once...", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=folder.parent) as work:
        shutil.copy(Path(__file__).with_name("pom.xml"), work)
        options = [f"-Dkafka.version={KAFKA_VERSION}", "-DincludeScope=runtime"]
        done = subprocess.run(
            [maven, "--batch-mode", "--quiet", *options, "dependency:copy-dependencies"],
            cwd=work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            cause = (done.stdout + done.stderr).strip().partition("\n")[0]
            raise BrokerUnavailable(f"Maven could not fetch Apache Kafka's jars: {cause}")
        Path(work, "target", "dependency").rename(folder)
