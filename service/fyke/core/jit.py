"""The decorators that compile fyke's hot loops, and the disk cache behind them.

Numba's own cache watches only the file that defines a kernel, so a change to a callee in another
file leaves it stale, and it ignores whether bounds checks are on. Here the cache folder of a kernel
is named by a hash of its module, of every fyke module that this imports at its top level, directly
or not, and of the compiler's settings. Numba adds the CPU's features to the key by itself.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import caching, codegen, compiler
from numba.core.runtime import rtsys

from fyke.core.paths import cache_dir

_SOURCES = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^(?:from (fyke[\w.]*) import (\([^)]*\)|.*)|import (fyke[\w.]*))", re.M)


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function that Python calls, without the GIL, and keep it on disk.

    Kernels work in arrays that the caller made. That spares reference counts in the loop and
    much compile time. One that must make arrays says `allocates=True`.
    """
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = _compile(function, nogil=True, **options)
    if function.__module__.startswith("fyke."):
        dispatcher._cache = _Cache(function)
    return dispatcher


def routine(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function that only kernels call. LLVM inlines it unless `forceinline=False`."""
    if function is None:
        return functools.partial(routine, **options)
    options.setdefault("forceinline", True)
    dispatcher = _compile(
        function, no_cpython_wrapper=True, pipeline_class=_RoutineCompiler, **options
    )
    dispatcher.__class__ = _Routine
    return dispatcher


def _compile(function: Callable[..., Any], allocates: bool = False, **options: Any) -> Any:
    return numba.njit(_nrt=allocates, error_model="numpy", no_cfunc_wrapper=True, **options)(
        function
    )


class _Routine(numba.core.registry.CPUDispatcher):
    def __call__(self, *_: Any, **__: Any) -> Any:
        raise TypeError(f"{self.__name__} has no entry from Python: call it from a kernel")

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Otherwise each constant argument is a type of its own, and compiles the routine again.
        return super().get_call_template(tuple(map(numba.types.unliteral, args)), kws)


class _RoutineCompiler(compiler.Compiler):
    """Stops at LLVM's IR. Each kernel optimises and builds its callees again in any case."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _Unbuilt(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Unbuilt(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        # Once it is final, Numba only asks in order to store an address in the machine code.
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


@functools.cache
def _source_file(root: Path, module: str) -> Path | None:
    path = os.path.join(root, *module.split("."))
    return next((Path(p) for p in (f"{path}.py", f"{path}/__init__.py") if os.path.isfile(p)), None)


@functools.cache
def _read(path: Path, root: Path) -> tuple[bytes, list[Path]]:
    """Return a file's hash and the fyke files that it imports."""
    text = path.read_bytes()
    files = []
    for package, names, module in _IMPORT.findall(text):
        base = (package or module).decode()
        file = _source_file(root, base)
        if names and (file is None or file.name == "__init__.py"):
            members = re.findall(r"(?<!as )\b(?!as\b)\w+", names.decode())
            files += [_source_file(root, f"{base}.{member}") or file for member in members]
        else:
            files.append(file)
    return hashlib.sha256(text).digest(), [file for file in files if file]


@functools.cache
def source_key(path: Path, root: Path = _SOURCES) -> str:
    """Return a name that changes whenever the code compiled from the file at `path` could."""
    seen, waiting = set(), [path]
    while waiting:
        if (file := waiting.pop()) not in seen:
            seen.add(file)
            waiting += _read(file, root)[1]
    settings = f"{numba.__version__} {bool(numba.config.BOUNDSCHECK)}".encode()
    digests = sorted(_read(file, root)[0] for file in seen)
    return hashlib.sha256(b"".join([settings, *digests])).hexdigest()[:16]


class _Locator(caching._CacheLocator):
    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._function = function
        self._py_file = file

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        name = f"{self._function.__module__}-{self.get_source_stamp()}"
        return str(cache_dir() / "kernels" / name)

    def get_source_stamp(self) -> str:
        return source_key(Path(self._py_file))

    def get_disambiguator(self) -> str:
        return str(self._function.__code__.co_firstlineno)


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):
    _impl_class = _Storage

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class first imports every part of the compiler, SciPy's BLAS included, which
        # takes longer than a small scan. Compiled code needs only the runtime.
        rtsys.initialize(context)
        try:
            result = self._load_overload(signature, context)
        except OSError:
            result = None
        if result is None:
            _announce(self._py_func.__module__.split(".")[1])
        return result

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            os.makedirs(self.cache_path, exist_ok=True)
            # Two processes that add to one index at once could pair a type with the wrong code.
            with open(os.path.join(self.cache_path, "lock"), "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                super().save_overload(signature, result)
        except OSError as error:
            _say(
                f"cannot keep compiled code in {cache_dir()} ({error.strerror}): set FYKE_CACHE_DIR"
            )


def _announce(package: str) -> None:
    _say(f"compiling the {package} kernels for this machine, once; later runs load them from disk")


def _print(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"fyke: {message}", file=sys.stderr, flush=True)


report: Callable[[str], None] = _print
"""Where news of the compiler goes. A program with a log of its own replaces this."""


@functools.cache
def _say(message: str) -> None:
    report(message)
