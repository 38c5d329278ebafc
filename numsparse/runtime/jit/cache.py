"""The disk cache: checksummed files in a private folder. Any failure just means a miss."""

import contextlib
import functools
import hashlib
import os
import re
import sys
import tempfile
from pathlib import Path

import llvmlite
import numba
import numpy as np
import platformdirs
from llvmlite import binding

from numsparse.version import __version__

_DEFAULT_LIMIT_MB = 256
_DIGEST_BYTES = 32
CODE, PLAN = "code", "plan"  # the kinds of entry
_OURS = re.compile(r"[0-9a-f]{40}\.(code|plan|\w+\.part)")


def cache_folder() -> Path:
    """Where plans, machine code and tuning results are kept."""
    return Path(os.environ.get("NUMSPARSE_CACHE_DIR") or platformdirs.user_cache_dir("numsparse", appauthor=False))


@functools.cache
def hash_of_sources(folder: Path) -> bytes:
    """A hash of the Python files in and below a folder."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


@functools.cache
def _toolchain() -> bytes:
    """Everything besides a function's own text and types that decides its machine code."""
    digest = hashlib.sha256(hash_of_sources(Path(__file__).parent.parent))
    config = numba.config
    cpu = config.CPU_NAME or binding.get_host_cpu_name()
    features = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
    flags = (config.OPT, config.BOUNDSCHECK, config.ENABLE_AVX, config.DEBUGINFO_DEFAULT, config.USING_SVML)
    versions = (__version__, sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    digest.update(repr((binding.get_process_triple(), cpu, features, flags, versions)).encode())
    return digest.digest()


def key_of(*parts: object) -> str:
    """A name for what is made from `parts` by this toolchain."""
    return hashlib.sha256(_toolchain() + repr(parts).encode()).hexdigest()[:40]


def _is_private(folder: Path) -> bool:
    # Entries hold pickles and machine code, so a folder that others can write to is never used.
    if not hasattr(os, "geteuid"):
        return True
    status = folder.stat()
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022


def _code_folder() -> Path:
    return cache_folder() / "code"


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def load(key: str, kind: str = CODE) -> bytes | None:
    """The payload stored under `key`, unless it is missing or damaged."""
    path = _code_folder() / f"{key}.{kind}"
    try:
        if not _is_private(path.parent):
            return None
        content = path.read_bytes()
    except OSError:
        return None
    payload = content[_DIGEST_BYTES:]
    intact = content[:_DIGEST_BYTES] == _checksum(key, payload)
    with contextlib.suppress(OSError):
        os.utime(path) if intact else path.unlink()
    return payload if intact else None


def save(key: str, payload: bytes, kind: str = CODE) -> None:
    """Store `payload` atomically, and evict the least recently used entries past the size limit."""
    folder = _code_folder()
    with contextlib.suppress(OSError):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        if not _is_private(folder):
            return
        handle, partial = tempfile.mkstemp(dir=folder, prefix=f"{key}.", suffix=".part")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(key, payload) + payload)
            os.replace(partial, folder / f"{key}.{kind}")
        finally:
            Path(partial).unlink(missing_ok=True)
        # Listing a full folder takes longer than planning, so only one plan in 16 does it.
        if kind == CODE or key.endswith("0"):
            _evict(folder)


def _limit_bytes() -> float:
    with contextlib.suppress(KeyError, ValueError):
        return float(os.environ["NUMSPARSE_CACHE_MB"]) * 2**20
    return _DEFAULT_LIMIT_MB * 2**20


def _evict(folder: Path) -> None:
    entries = []
    for entry in os.scandir(folder):
        if _OURS.fullmatch(entry.name):
            with contextlib.suppress(OSError):
                status = entry.stat()
                entries.append((status.st_mtime, status.st_size, entry.path))
    excess = sum(size for _, size, _ in entries) - _limit_bytes()
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess -= size


def clear_cache() -> None:
    """Delete the plans and machine code kept on disk. Results of `tune`, and files that are not ours, stay."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for path in _code_folder().iterdir():
            if _OURS.fullmatch(path.name):
                path.unlink(missing_ok=True)
