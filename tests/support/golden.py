"""Holding text against a file. After a deliberate change, run with NUMSPARSE_UPDATE_GOLDEN=1."""

import os


def assert_golden(text, path):
    if os.environ.get("NUMSPARSE_UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()
