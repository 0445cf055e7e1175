"""Build the stream processors that fyke is timed against, and give their commands."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from fyke.core.paths import cache_dir
from fyke.local.jars import KAFKA_VERSION

HERE = Path(__file__).parent


def _new_jdk():
    """Return the programs of a JDK that has the foreign-function API."""
    for home in [Path(os.environ.get("JAVA_HOME", "")), *Path("/usr/lib/jvm").glob("*")]:
        release = home / "release"
        version = release.read_text().split('JAVA_VERSION="')[1] if release.exists() else "0"
        if int(version.replace('"', ".").split(".")[0]) >= 22:
            return home / "bin"
    sys.exit("The Kafka Streams peer needs a JDK of version 22 or later: set JAVA_HOME")


def kafka_streams():
    folder, jdk = cache_dir() / f"streams-peer-{KAFKA_VERSION}", _new_jdk()
    libraries = folder / "target/dependency"
    if not libraries.exists():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(HERE / "pom.xml", folder)
        fetch = [
            "mvn",
            "-B",
            "-q",
            f"-Dkafka.version={KAFKA_VERSION}",
            "dependency:copy-dependencies",
        ]
        subprocess.run(fetch, cwd=folder, check=True)
    path = f"{folder}:{libraries}/*"
    subprocess.run([jdk / "javac", "-cp", path, "-d", folder, *HERE.glob("*.java")], check=True)
    options = ["-Xmx2g", "-XX:+UseParallelGC", "--enable-native-access=ALL-UNNAMED"]
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return [str(jdk / "java"), *options, quiet, "-cp", path, "StreamsPeer"]


def quix_streams():
    """Quix Streams pins another confluent-kafka than fyke's tests use, so it lives apart."""
    folder = cache_dir() / "quix-peer"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/pip", "install", "-q", "-r", HERE / "requirements.txt"]
        subprocess.run(install, check=True)
        (folder / "ready").touch()
    return [str(folder / "bin/python"), str(HERE / "quix_peer.py")]
