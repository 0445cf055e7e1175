"""The system's Hyperscan, through ctypes, with the loop and the callback compiled by Numba."""

import ctypes
import ctypes.util
import hashlib
import time
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p

import numba
import numpy as np
from numba import types

_MULTILINE, _BLOCK_MODE, _STREAM_MODE = 4, 1, 2
_path = ctypes.util.find_library("hs")
if _path is None:
    raise SystemExit("Hyperscan is not installed (on Debian: apt-get install libhyperscan5)")
_hs = ctypes.CDLL(_path)


def _declare(name, *arguments):
    function = getattr(_hs, name)
    function.argtypes, function.restype = arguments, c_int
    return function


_scan = _declare("hs_scan", c_void_p, c_void_p, c_uint, c_uint, c_void_p, c_void_p, c_void_p)
_feed = _declare("hs_scan_stream", c_void_p, c_void_p, c_uint, c_uint, c_void_p, c_void_p, c_void_p)
_close = _declare("hs_close_stream", c_void_p, c_void_p, c_void_p, c_void_p)


class _Error(ctypes.Structure):
    _fields_ = (("message", c_char_p), ("expression", c_int))


@numba.cfunc(
    types.int32(types.uint32, types.int64, types.int64, types.uint32, types.CPointer(types.int64))
)
def _on_end(rule, _start, end, _flags, out):
    """`out` holds the count of ends, the room for them, the record, and then fyke's two words."""
    if out[0] < out[1]:
        out[4 + 2 * out[0]] = np.int64(rule) << out[3] | out[2]
        out[5 + 2 * out[0]] = end
    out[0] += 1
    return 0


@numba.njit
def _run(handle, scratch, callback, data, offsets, out, streaming):
    for index in range(len(offsets) - 1):
        start, size = (
            data.ctypes.data + np.uint64(offsets[index]),
            offsets[index + 1] - offsets[index],
        )
        if streaming:
            status = _feed(handle, start, size, 0, scratch, callback, out.ctypes.data)
        else:
            out[2] = index
            status = _scan(handle, start, size, 0, scratch, callback, out.ctypes.data)
        if status:
            return status
    return _close(handle, scratch, callback, out.ctypes.data) if streaming else 0


class RefusedError(Exception):
    """Hyperscan does not compile the pattern whose index is `args[0]`."""


def parses(pattern):
    """Tell quickly whether Hyperscan takes a pattern's syntax, and it cannot match nothing."""
    info, error = POINTER(c_uint)(), POINTER(_Error)()
    status = _hs.hs_expression_info(pattern.encode(), _MULTILINE, byref(info), byref(error))
    return status == 0 and info[0] > 0


class Database:
    """Compiled patterns. `seconds` is what that took, or None if they came from `folder`."""

    def __init__(self, patterns, streaming, folder=None):
        self.streaming, self.seconds = streaming, None
        self._handle, self._scratch = c_void_p(), c_void_p()
        key = hashlib.sha256(repr((patterns, streaming)).encode()).hexdigest()
        if folder and (folder / key).exists():
            kept = (folder / key).read_bytes()
            if len(kept) < 9:
                raise RefusedError(int(kept))
            _hs.hs_deserialize_database(kept, c_size_t(len(kept)), byref(self._handle))
        else:
            refused = self._compile(patterns)
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / key).write_bytes(
                    self._serialize() if refused is None else b"%d" % refused
                )
            if refused is not None:
                raise RefusedError(refused)
        if _hs.hs_alloc_scratch(self._handle, byref(self._scratch)):
            raise RuntimeError("Hyperscan cannot use its database")

    def _compile(self, patterns):
        count, error = len(patterns), POINTER(_Error)()
        arguments = (
            (c_char_p * count)(*(pattern.encode() for pattern in patterns)),
            (c_uint * count)(*[_MULTILINE] * count),
            (c_uint * count)(*range(count)),
            count,
            _STREAM_MODE if self.streaming else _BLOCK_MODE,
        )
        start = time.perf_counter()
        status = _hs.hs_compile_multi(*arguments, None, byref(self._handle), byref(error))
        self.seconds = time.perf_counter() - start
        if status and error[0].expression < 0:
            raise RuntimeError(f"Hyperscan: {error[0].message.decode()}")
        return error[0].expression if status else None

    def _serialize(self):
        data, size = c_void_p(), c_size_t()
        _hs.hs_serialize_database(self._handle, byref(data), byref(size))
        return ctypes.string_at(data, size.value)

    def scan(self, data, offsets, out):
        """Scan chunks of one stream, or records, and return the ends, as many as fit in `out`."""
        handle = self._handle
        if self.streaming:
            _hs.hs_open_stream(self._handle, 0, byref(handle := c_void_p()))
        out[:4] = 0, len(out) // 2 - 2, 0, 0 if self.streaming else 32
        if _run(
            handle.value, self._scratch.value, _on_end.address, data, offsets, out, self.streaming
        ):
            raise RuntimeError("Hyperscan's scan failed")
        return out[4 : 4 + 2 * out[0]].reshape(-1, 2)
