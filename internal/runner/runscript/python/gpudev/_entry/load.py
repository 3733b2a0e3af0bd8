"""Import the entry's file: as `python -m` would if it is in a package, else as `python file.py` would."""

import os
import re
import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location

from .standard import standard_library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import List


class Loader(SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        data = super().get_data(path)
        # PowerShell saves files so, and the client reads them.
        return data.decode("utf-16").encode() if data[:2] in (b"\xff\xfe", b"\xfe\xff") else data


class Source:
    """The entry's file, in the working folder."""

    def __init__(self, work: str, file: str) -> None:
        self.work = work
        self.path = os.path.normpath(os.path.join(work, file))
        self.folder, name = os.path.split(self.path)
        self.stem = os.path.splitext(name)[0]
        if not os.path.isfile(self.path):
            sys.exit(f"there is no {file} in {work}")
        self.text = Loader(self.stem, self.path).get_data(self.path)
        self.levels = max(
            [len(dots) for dots in re.findall(rb"(?:^|[:;]|\xef\xbb\xbf)[ \t]*from[ \t]*(\.+)[\w. \t]*\bimport\b", self.text, re.M)] + [0]
        )

    def imports(self, name: str) -> bool:
        return bool(re.search(rb"^[ \t]*(from|import)[ \t]+" + re.escape(os.fsencode(name)) + rb"\b", self.text, re.M))

    def packages(self) -> "List[str]":
        """The folders that make up the module's name, outermost first."""
        below = [part for part in os.path.relpath(self.folder, self.work).split(os.sep) if part not in (".", "..")]
        depth, folder = 0, self.folder
        while depth < len(below) and os.path.isfile(os.path.join(folder, "__init__.py")):
            depth, folder = depth + 1, os.path.dirname(folder)
        # A package needs no __init__.py, and then only the imports tell where it begins.
        if self.levels > depth or (depth and self.imports(below[0])):
            depth = max(len(below), self.levels)
        names = self.folder.split(os.sep)[-depth:] if depth else []
        if not names or names[0] in sys.modules or not all(name and "." not in name for name in [*names, self.stem]):
            return []
        # In model/train.py, `import model` may mean model/model.py.
        return [] if not self.levels and os.path.isfile(os.path.join(self.folder, names[0] + ".py")) else names

    def load(self) -> "ModuleType":
        put_first(self.work)
        standard_library.give_way()
        packages = self.packages()
        if not packages:
            put_first(self.folder)
            standard_library.give_way()
            # Under its own name if that is free, so that pickle can import it again.
            taken = self.stem in sys.modules or self.stem in sys.builtin_module_names
            return self.execute("__entry__" if taken or "." in self.stem else self.stem)
        root = self.folder
        for _ in packages:
            root = os.path.dirname(root)
        put_first(root)
        sys.path.append(self.folder)
        standard_library.give_way()
        package = import_module(".".join(packages))
        if self.stem == "__init__":
            return package
        # A file that never names its package is written as a script, whose neighbours come first.
        if not self.levels and not self.imports(packages[0]):
            put_first(self.folder)
            standard_library.give_way()
        name = ".".join([*packages, self.stem])
        if name not in sys.modules:
            setattr(package, self.stem, self.execute(name))
        return sys.modules[name]

    def execute(self, name: str) -> "ModuleType":
        loader = Loader(name, self.path)
        spec = spec_from_file_location(name, self.path, loader=loader)
        assert spec is not None
        module = sys.modules[name] = module_from_spec(spec)
        loader.exec_module(module)
        return module


def put_first(folder: str) -> None:
    sys.path[:] = [folder] + [other for other in sys.path if other != folder]
