"""Call a function under @hydra.main, which takes its settings from the command line.

Args become overrides, and so do the variables that have a dot, or that the config has as a key or a group. If the config
cannot be composed, all do. The function's value is the result with Hydra 1.2 and Python 3.7 or later.
"""

import functools
import glob
import inspect
import os
import re
import sys
from importlib import import_module
from typing import Callable, Dict, Iterator, List, Optional, Set, Tuple

from .layers import Function, closure
from .parameters import match

# Hydra reads these as they are meant. Other text needs quotes.
BARE = re.compile(r"[\w/:+.$%*@|?-]+|[\[{'\"].*|\$\{.*\}", re.ASCII | re.DOTALL)


class HydraMain:
    """The layer that hydra.main has put around the user's function."""

    def __init__(self, layer: Function) -> None:
        self.layer = layer
        self.settings = closure(layer)
        self.task: Function = inspect.unwrap(layer)

    @staticmethod
    def find(function: Function) -> "Optional[HydraMain]":
        def is_hydras(layer: Function) -> bool:
            return inspect.isfunction(layer) and layer.__globals__.get("__name__") in ("hydra", "hydra.main")

        layer = inspect.unwrap(function, stop=is_hydras)
        return HydraMain(layer) if is_hydras(layer) else None

    def call(self, function: Function, entry: str, args: Dict[str, str], variables: Dict[str, str], finish: Callable[[object], object]) -> object:
        varied = self.in_config(entry, args, variables) if variables else {}
        settings = {key: text for key, text in args.items() if key not in varied}
        # A copy that a launcher started has them already.
        sys.argv[1:1] = [word for word in overrides({**settings, **varied}) if word not in sys.argv[1:]]
        results: List[object] = []
        if not self.intercept(lambda value: results.append(finish(value))) and is_lazy(self.task):
            sys.exit(f"{entry} is a generator or a coroutine, which Hydra does not run")
        value = finish(function())
        return results[-1] if value is None and results else value

    def in_config(self, entry: str, args: Dict[str, str], variables: Dict[str, str]) -> Dict[str, str]:
        """The variables that are groups or keys of the config, by its names for them."""
        folder = os.path.join(os.path.dirname(inspect.getfile(self.task)), str(self.settings.get("config_path") or "."))
        groups = {os.path.basename(os.path.dirname(path)) for path in glob.glob(os.path.join(glob.escape(folder), "*", "*.yaml"))}
        try:
            # The keys depend on the groups' choices, and only composing shows the groups that have no folder.
            while True:
                choices, keys = self.compose(folder, {**args, **match(entry, groups, variables)[0]})
                if match(entry, groups | choices, variables) == match(entry, groups, variables):
                    known, spare = match(entry, sorted(groups | keys), variables)
                    # A dotted name is meant for the config, so Hydra is to refuse one that is mistyped.
                    return {**known, **{key: text for key, text in spare.items() if "." in key}}
                groups |= choices
        except Exception:
            # Hydra then reports what is wrong, and no variable is dropped in silence.
            return variables

    def compose(self, folder: str, settings: Dict[str, str]) -> Tuple[Set[str], Set[str]]:
        """The config's groups, and its dotted keys."""
        hydra = import_module("hydra")
        base = {"version_base": str(hydra.version.getbase())} if hasattr(hydra, "version") else {}
        with hydra.initialize_config_dir(config_dir=os.path.abspath(folder), **base):
            config = hydra.compose(self.settings["config_name"], overrides(settings), return_hydra_config=True)
        tree = import_module("omegaconf").OmegaConf.to_container(config)
        return set(tree.pop("hydra")["runtime"]["choices"]), set(dotted(tree))

    def intercept(self, receive: Callable[[object], None]) -> bool:
        """Hydra drops what the function returns. Since 1.2 it finds its config through a wrapper too."""
        task = self.settings.get("task_function")
        if not callable(task) or "hydra.version" not in sys.modules or sys.version_info < (3, 7):
            return False

        @functools.wraps(task)
        def wrapper(config: object) -> object:
            value = task(config)
            receive(value)
            return value

        cells = dict(zip(self.layer.__code__.co_freevars, self.layer.__closure__ or ()))
        cells["task_function"].cell_contents = wrapper
        return True


def is_lazy(task: Function) -> bool:
    return inspect.isgeneratorfunction(task) or inspect.iscoroutinefunction(task) or inspect.isasyncgenfunction(task)


def dotted(tree: object, prefix: str = "") -> Iterator[str]:
    if isinstance(tree, (dict, list)):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield f"{prefix}{key}"
            yield from dotted(branch, f"{prefix}{key}.")


def overrides(settings: Dict[str, str]) -> List[str]:
    return [key + "=" + (text if BARE.fullmatch(text) else quoted(text)) for key, text in settings.items()]


def quoted(text: str) -> str:
    # To Hydra, backslashes are special only before a quote.
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: found.group(1) * 2 + found.group(2).replace("'", "\\'"), text) + "'"
