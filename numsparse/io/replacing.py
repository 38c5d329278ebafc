"""Replacing a file in one step, so that no reader sees half of it."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def replacing(name: str) -> Iterator[BinaryIO]:
    """A new file that takes the place of `name` if the block ends without an error."""
    target = os.path.realpath(name)
    if os.path.exists(target):
        # A rename would get past both of these.
        if not os.path.isfile(target):
            raise OSError(errno.EISDIR if os.path.isdir(target) else errno.EINVAL, "Not a regular file", name)
        if not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    draft = os.path.join(os.path.dirname(target), f".numsparse-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(OSError):  # A new target has no mode to keep, and some file systems have none to set.
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.filename == draft:
            raise OSError(error.errno, error.strerror, name) from None
        raise
