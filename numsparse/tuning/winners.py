"""The winners of `tune` on disk. Each has a file of its own, so that processes never overwrite each other's."""

import contextlib
import json
from pathlib import Path

from numsparse.io.replacing import replacing
from numsparse.runtime.jit.cache import cache_folder

VERSION = 1


def _path(key: str) -> Path:
    return cache_folder() / "tuned" / f"{key}.json"


def _read(path: Path) -> dict | None:
    """A record of any version, or None if the file is missing or damaged."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and isinstance(record.get("version"), int) else None


def recall(key: str) -> str | None:
    """The label of the winner remembered under `key`, or None."""
    record = _read(_path(key))
    return record.get("winner") if record and record["version"] == VERSION else None


def remember(key: str, kernel: str, winner: str, seconds: float) -> None:
    """Store a winner if that is possible. A newer release's record stays, and a damaged file is moved aside."""
    path = _path(key)
    old = _read(path)
    if old and old["version"] > VERSION:
        return
    with contextlib.suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        if old is None and path.is_file():
            path.replace(path.with_suffix(".damaged"))
        with replacing(str(path)) as file:
            record = {"version": VERSION, "kernel": kernel, "winner": winner, "seconds": seconds}
            file.write(json.dumps(record, indent=1).encode())
