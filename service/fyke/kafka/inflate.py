"""Kafka's four codecs, undone a block at a time so that no batch has to fit in memory whole."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import cramjam
import lz4.frame
from isal import igzip_lib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 1 << 20

GZIP, SNAPPY, LZ4, ZSTD = 1, 2, 3, 4
_XERIAL = b"\x82SNAPPY\x00"
_FAILURES: tuple[Any, ...] = (
    cramjam.DecompressionError,
    igzip_lib.IsalError,
    zstd.ZstdError,
    RuntimeError,
)
_SNAPPY_GROWTH = 22  # its densest code makes 64 bytes of 3
_STREAMING: dict[int, Callable[[], Any]] = {
    GZIP: functools.partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP),
    LZ4: lz4.frame.LZ4FrameDecompressor,
    ZSTD: zstd.ZstdDecompressor,
}


def inflate(codec: int, body: memoryview) -> Iterator[bytes]:
    """Yield the plain bytes of a batch's body, or raise `ValueError`."""
    try:
        if codec == SNAPPY:
            yield from _snappy(body)
        elif codec in _STREAMING:
            yield from _frames(_STREAMING[codec], body)
        else:
            raise ValueError(f"codec {codec} is unknown")
    except _FAILURES as error:
        raise ValueError(f"it does not decompress: {error}") from error


def _frames(start: Callable[[], Any], rest: bytes | memoryview) -> Iterator[bytes]:
    while rest:
        frame = start()
        yield frame.decompress(rest, BLOCK_BYTES)
        while not frame.eof:
            block = frame.decompress(b"", BLOCK_BYTES)
            if not block and not frame.eof:
                raise ValueError("its compressed data is cut short")
            yield block
        rest = frame.unused_data


def _snappy(body: memoryview) -> Iterator[bytes]:
    """Java's producers wrap blocks in xerial's framing; librdkafka sends one bare block."""
    if body[:8] != _XERIAL:
        yield _snappy_block(body)
        return
    at = 16
    while at < len(body):
        end = at + 4 + int.from_bytes(body[at : at + 4])
        yield _snappy_block(body[at + 4 : end])
        at = end


def _snappy_block(block: memoryview) -> Any:
    if cramjam.snappy.decompress_raw_len(block) > _SNAPPY_GROWTH * len(block):
        raise ValueError("a snappy block claims more bytes than it can hold")
    return cramjam.snappy.decompress_raw(block)
