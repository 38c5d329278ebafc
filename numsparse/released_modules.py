"""Pickles name functions and classes by their modules, so the names that were released stay importable."""

import sys

_MOVED = {f"notation.{name}": f"frontend.{name}" for name in ("traced", "elementwise", "freezing", "functions")}
_MOVED |= {f"storage.files{name}": f"io{name}" for name in ("", ".reading", ".writing")}
_MOVED |= {f"study{name}": f"tuning{name}" for name in ("", ".comparing", ".comparison")}
_MOVED |= {"study.tuning": "tuning.tuner", "runtime.cache": "runtime.jit.cache"}
sys.modules.update({f"numsparse.{old}": sys.modules[f"numsparse.{new}"] for old, new in _MOVED.items()})
