"""Makes modules of sources that never reach the disk."""

import sys
from types import ModuleType
from typing import List


def load(modules: List[List[str]]) -> ModuleType:
    """Takes names with their sources, and returns the last."""
    for name, source in modules:
        module = sys.modules[name] = ModuleType(name)
        exec(source, module.__dict__)
    return module
