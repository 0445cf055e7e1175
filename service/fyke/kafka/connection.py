"""One connection to one broker, for one request at a time.

aiokafka negotiates versions, authenticates, and encodes and decodes every message. Its own reading
copies each response several times, which costs more than scanning it, so here a response is
received straight into one buffer, and its record batches are handed on as views of that. This is
the only file that uses private parts of aiokafka.
"""

import asyncio
import os
import socket
import ssl
import sys
import time
from pathlib import Path
from typing import Any, cast

import numpy as np
from aiokafka import errors as kafka
from aiokafka.conn import AIOKafkaConnection

from fyke.kafka.errors import NoAnswer, Refused, Unavailable, Unsupported
from fyke.settings.kafka import KafkaSettings

MAX_FRAME_BYTES = 128 << 20
"""Above a broker's default limit on a request, and so on any batch that it could return."""

_LONGEST_STRING = 32767
_WAKE_BYTES = 1 << 20
_TLS_ALERT = b"\x15\x03"


def tls_context(settings: KafkaSettings) -> ssl.SSLContext | None:
    """Return a context that verifies the broker, or None without TLS."""
    if not settings.uses_tls:
        return None
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca)
    except OSError as error:
        raise Refused(f"cannot use tls_ca {settings.tls_ca}: {_cause(error)}") from None
    context.check_hostname = settings.tls_check_hostname
    if settings.tls_cert:
        # An empty password keeps OpenSSL from asking for one on the terminal.
        password = _secret(settings.tls_key_password, settings.tls_key_password_file) or ""
        try:
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password)
        except OSError as error:
            raise Refused(
                f"cannot use tls_cert {settings.tls_cert} with its key and the key's password: "
                + _cause(error)
            ) from None
    return context


def sasl_password(settings: KafkaSettings) -> str | None:
    """Return the password as it is now, so that a renewed file counts from the next connection."""
    return _secret(settings.sasl_password, settings.sasl_password_file)


def _secret(value: str | None, file: Path | None) -> str | None:
    if file is None:
        return value
    try:
        return file.read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise Refused(f"cannot read the password file {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Refused(f"the password file {file} is not UTF-8") from None


def _cause(error: BaseException) -> str:
    if isinstance(error, ssl.SSLError):
        return (getattr(error, "reason", None) or "not valid").lower().replace("_", " ")
    if isinstance(error, socket.gaierror):
        return "the host name is not known"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error) or "it closed the connection"


class _Frames(asyncio.BufferedProtocol):
    """Receives each length-prefixed frame into a buffer of its own."""

    def __init__(self) -> None:
        self.waiter: asyncio.Future[memoryview] | None = None
        self.failure: Exception | None = None
        self._prefix = self._buffer = memoryview(bytearray(4))
        self._filled = 0
        self._low_water = 1

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        plain = transport.get_extra_info("sslcontext") is None
        self._socket = (
            transport.get_extra_info("socket") if plain and sys.platform == "linux" else None
        )

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._filled == len(self._buffer):
            self._filled = 0
            self._complete()
        # A broker sends a large frame in small parts, and waking for each costs more than the copy.
        missing = len(self._buffer) - self._filled
        low_water = min(missing, _WAKE_BYTES) if missing > _LONGEST_STRING else 1
        if low_water != self._low_water and self._socket and not self.failure:
            self._low_water = low_water
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, low_water)

    def _complete(self) -> None:
        if self._buffer is not self._prefix:
            frame, self._buffer = self._buffer, self._prefix
            if self.waiter and not self.waiter.done():
                self.waiter.set_result(frame)
        elif 4 <= (size := int.from_bytes(self._prefix)) <= MAX_FRAME_BYTES:
            self._buffer = np.empty(size, np.uint8).data
        elif self._prefix[:2] == _TLS_ALERT:
            self.fail(ssl.SSLError("the port expects TLS; set tls = true"))
        else:
            self.fail(ConnectionError("what answers there is not Kafka"))

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(exc or ConnectionError())

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        self.transport.abort()
        if self.waiter and not self.waiter.done():
            self.waiter.set_exception(error)


class _Cursor:
    """The `read` that aiokafka's decoders call. What is too long for a string stays a view."""

    def __init__(self, frame: memoryview) -> None:
        self._frame = frame
        self._at = 0

    def read(self, size: int) -> bytes | memoryview:
        view = self._frame[self._at : self._at + size]
        self._at += size
        return view if size > _LONGEST_STRING else view.tobytes()


class Connection(AIOKafkaConnection):
    """A connection whose failures are fyke's errors, each one line that names the cause."""

    def __init__(self, host: str, port: int, settings: KafkaSettings) -> None:
        self._frames = _Frames()
        self._settings = settings
        self._name = f"Kafka at {host}:{port}"
        self._replies = 0
        self.used_at = 0.0
        """When the last reply came, by `time.monotonic`."""
        super().__init__(
            host,
            port,
            client_id="fyke",
            request_timeout_ms=settings.request_timeout_ms,
            sasl_mechanism=settings.sasl_mechanism,
            sasl_plain_username=settings.sasl_username,
            sasl_plain_password=sasl_password(settings),
        )

    async def open(self, context: ssl.SSLContext | None) -> None:
        """Connect and authenticate."""
        try:
            async with asyncio.timeout(self._request_timeout / 2):
                await self._loop.create_connection(
                    lambda: self._frames, self.host, self.port, ssl=context
                )
                await self._do_version_lookup()
            if self._sasl_mechanism:
                await self._do_sasl_handshake()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | NoAnswer | kafka.KafkaError | ValueError):
                raise self._explain(error) from None
            raise

    def _explain(self, error: BaseException) -> Exception:
        if isinstance(error, NoAnswer):
            error = error.__cause__ or error
        mechanism, user = self._sasl_mechanism, self._sasl_plain_username
        if isinstance(error, ssl.SSLCertVerificationError):
            return Refused(
                f"the certificate of {self._name} is not trusted: "
                f"{error.verify_message.rstrip('.')}; check tls_ca and the host name"
            )
        if isinstance(error, ssl.SSLError) and not self._settings.uses_tls:
            return Refused(f"{self._name} expects TLS; set tls = true")
        if isinstance(error, ssl.SSLError) and "certificate" in _cause(error):
            return Refused(
                f"{self._name} wants a client certificate that it trusts ({_cause(error)}); "
                "check tls_cert"
            )
        if isinstance(error, kafka.UnsupportedSaslMechanismError | kafka.IllegalSaslStateError):
            return Refused(f"{self._name} does not offer SASL {mechanism} on this port")
        if isinstance(error, kafka.SaslAuthenticationFailed):
            return Refused(
                f"authentication failed: {self._name} refused the password of user {user!r}"
            )
        if isinstance(error, ValueError):
            return Refused(f"authentication failed: {self._name} did not prove who it is")
        hint = ""
        dropped = isinstance(error, ConnectionResetError | BrokenPipeError | ssl.SSLError)
        if self._settings.uses_tls and (dropped or type(error) is ConnectionError):
            hint = "; does the port speak TLS, and does it want a client certificate?"
        return Unavailable(f"cannot reach {self._name}: {_cause(error)}{hint}")

    async def send(self, request: Any, wait: float = 0.0) -> Any:
        """Return the reply to a request that the broker may hold for `wait` seconds."""
        try:
            body = request.prepare(self._versions)
        except (kafka.IncompatibleBrokerVersion, NotImplementedError) as error:
            self.close()
            raise Unsupported(
                f"{self._name} is of a version that fyke cannot use: {error}"
            ) from None
        number = self._next_correlation_id()
        header = body.build_request_header(number, self._client_id).encode()
        payload = body.encode()
        try:
            if self._frames.failure:
                raise self._frames.failure
            self._frames.waiter = self._loop.create_future()
            size = (len(header) + len(payload)).to_bytes(4)
            self._frames.transport.write(b"".join((size, header, payload)))
            async with asyncio.timeout(self._request_timeout + wait):
                cursor = _Cursor(await self._frames.waiter)
            if body.parse_response_header(cursor).correlation_id != number:
                raise ConnectionError("it answered another request")
            reply = body.RESPONSE_TYPE.decode(cursor)
        except BaseException as error:
            self.close()
            if not isinstance(error, OSError | ValueError):
                raise
            unwelcome = self._replies == 1 and not self._sasl_mechanism
            hint = "; does the port want SASL?" if unwelcome else ""
            raise NoAnswer(f"cannot reach {self._name}: {_cause(error)}{hint}") from error
        finally:
            self._frames.waiter = None
        self._replies += 1
        self.used_at = time.monotonic()
        return reply

    def connected(self) -> bool:
        """Whether a request could be sent now."""
        return hasattr(self._frames, "transport") and not self._frames.failure

    def close(self, reason: object = None, exc: object = None) -> None:
        """Close at once, whatever is under way."""
        if self.connected():
            self._frames.waiter = None
            self._frames.fail(ConnectionError())
