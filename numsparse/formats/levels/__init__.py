"""One file for each kind of level. Each is imported here, which is all that it takes to add one."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
