"""Keep the wrapper's imports apart from the project's, which may have a token.py or a json.py."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Callable, Dict, List, Optional, Set


class StandardLibrary:
    """Within `with`, an import finds the standard library's module. After it, the project's again."""

    def __init__(self) -> None:
        library = os.path.dirname(os.__file__)
        self.folders = [folder for folder in sys.path if folder == library or os.path.basename(folder) == "lib-dynload"]
        self.before: Set[str] = set()
        self.ours: Dict[str, ModuleType] = {}
        self.theirs: Dict[str, ModuleType] = {}

    def __enter__(self) -> None:
        sys.path[:0] = self.folders
        # Until the first import of ours, there is none of the user's to hide.
        self.theirs = take(lambda name: is_elsewhere(name, self.folders)) if self.before else {}
        for name, module in self.ours.items():
            sys.modules.setdefault(name, module)
        self.before = set(sys.modules) - set(self.ours)
        from importlib.machinery import PathFinder

        self.finder = PathFinder

    def __exit__(self, *_: object) -> None:
        for folder in self.folders:
            sys.path.remove(folder)
        self.ours = {name: module for name, module in list(sys.modules.items()) if name not in self.before}
        self.give_way()
        sys.modules.update(self.theirs)

    def give_way(self) -> None:
        """Forget those of our modules for which sys.path now leads to another file."""
        take(lambda name: name in self.ours and is_elsewhere(name, None))


def take(chosen: "Callable[[str], bool]") -> "Dict[str, ModuleType]":
    """Take the chosen top-level modules out of sys.modules, with their submodules."""
    names = list(sys.modules)
    tops = {name for name in names if "." not in name and chosen(name)}
    return {name: sys.modules.pop(name) for name in names if name.partition(".")[0] in tops}


def is_elsewhere(name: str, folders: "Optional[List[str]]") -> bool:
    """Whether a search of these folders finds another file than the loaded module's."""
    found = standard_library.finder.find_spec(name, folders)
    if found is None or not found.has_location:
        return False
    loaded = getattr(sys.modules[name], "__spec__", None)
    return loaded is not None and loaded.has_location and loaded.origin != found.origin


standard_library = StandardLibrary()
