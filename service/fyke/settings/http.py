"""The `[http]` and `[log]` sections: how a worker shows what it is doing."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from fyke.settings.duration import milliseconds


class HttpSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """The status page, the metrics and the probes. They are off unless a port is set."""

    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    stuck_after: str = "5m"
    """Liveness fails once a single piece of work has taken this long."""

    def __post_init__(self) -> None:
        try:
            milliseconds(self.stuck_after)
        except ValueError as error:
            raise ValueError(f"stuck_after: {error}") from None


class LogSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """What a worker writes to standard error."""

    format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal, and JSON elsewhere."""
    level: Literal["debug", "info", "warning", "error"] = "info"
