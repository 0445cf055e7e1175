"""The `[kafka]` table: where the cluster is, how to be let in, and what fyke may create there."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+))(?::([0-9]{1,5}))?")

SECRETS = ("sasl_password", "tls_key_password")
"""The keys whose values must never be shown."""


def check_name(name: str, what: str = "topic") -> None:
    """Raise ValueError unless Kafka takes `name` for a topic."""
    if not _NAME.fullmatch(name) or name in (".", ".."):
        raise ValueError(f"{what} {name!r} must be 1 to 249 of A-Z, a-z, 0-9, '.', '_' and '-'")


class KafkaSettings(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """Settings that the worker, the agent and every command share."""

    bootstrap: str = "localhost:9092"
    """One or more `host:port`, separated by commas."""
    group: str = "fyke"
    """The consumer group, and the prefix of fyke's own topics and transactional ids."""
    rejected: str = "fyke.rejected"
    create_topics: bool = True
    partitions: Annotated[int, Meta(ge=1, le=10_000)] = 4
    """The partition count of an input topic that fyke has to create."""
    session_timeout_ms: Annotated[int, Meta(ge=1000, le=1_800_000)] = 8000
    """How long a silent worker keeps its partitions."""
    request_timeout_ms: Annotated[int, Meta(ge=1000, le=600_000)] = 10_000
    """How long a broker may take to answer before fyke asks again."""
    transaction_timeout_ms: Annotated[int, Meta(ge=1000, le=900_000)] = 60_000
    """How long a dead worker's transaction holds readers up if no other worker takes over."""

    tls: bool | None = None
    """Left out, TLS is on as soon as any other `tls_` or `sasl_` key is set."""
    tls_ca: Path | None = None
    """PEM certificates to trust instead of the system's."""
    tls_cert: Path | None = None
    """The client's PEM certificate for mutual TLS, followed by its key unless `tls_key` is set."""
    tls_key: Path | None = None
    tls_key_password: str | None = None
    tls_key_password_file: Path | None = None
    tls_check_hostname: bool = True
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    sasl_username: str | None = None
    sasl_password: str | None = None
    sasl_password_file: Path | None = None

    def __post_init__(self) -> None:
        self.addresses()
        check_name(self.group, "group")
        check_name(self.rejected, "rejected topic")
        for secret in SECRETS:
            if getattr(self, secret) is not None and getattr(self, f"{secret}_file"):
                raise ValueError(f"set {secret} or {secret}_file, not both")
        password = self.sasl_password or self.sasl_password_file
        login = [self.sasl_mechanism, self.sasl_username, password]
        if any(login) and not all(login):
            raise ValueError(
                "SASL needs sasl_mechanism, sasl_username, and a password in "
                "sasl_password_file or the variable FYKE_KAFKA__SASL_PASSWORD"
            )
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        if self.tls is False and (self.tls_ca or self.tls_cert):
            raise ValueError("tls_ca and tls_cert cannot be used with tls = false")

    def __rich_repr__(self) -> list[tuple[str, object]]:
        fields = msgspec.structs.asdict(self).items()
        return [(key, "***" if value and key in SECRETS else value) for key, value in fields]

    def __repr__(self) -> str:
        return f"KafkaSettings({', '.join(f'{k}={v!r}' for k, v in self.__rich_repr__())})"

    @property
    def uses_tls(self) -> bool:
        """Whether connections are encrypted. A password goes in the clear only on request."""
        if self.tls is not None:
            return self.tls
        return bool(
            self.tls_ca or self.tls_cert or self.sasl_mechanism or not self.tls_check_hostname
        )

    def addresses(self) -> list[tuple[str, int]]:
        """Return the hosts and ports of `bootstrap`."""
        addresses = []
        for part in self.bootstrap.strip(", ").split(","):
            match = _ADDRESS.fullmatch(part.strip())
            if not match or not 0 < int(match[3] or 9092) < 65536:
                # The text is not repeated: a URL put here by mistake may hold a password.
                raise ValueError("bootstrap must be host:port, or several separated by commas")
            addresses.append((match[1] or match[2], int(match[3] or 9092)))
        return addresses

    def state_topic(self, input_topic: str) -> str:
        """Return the name of the compacted topic that holds an input's state and offsets."""
        return f"{self.group}.state.{input_topic}"

    def transactional_id(self, input_topic: str, partition: int) -> str:
        """Return the id under which whoever owns an input partition writes."""
        return f"{self.group}.{input_topic}.{partition}"
