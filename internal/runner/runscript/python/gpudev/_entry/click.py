"""Call a click command or a Typer app, whose parameters are options."""

import inspect
import sys
from typing import TYPE_CHECKING, Callable, Dict, List, Optional

from .convert import literal
from .layers import Function, parameters_of
from .parameters import assign, fold, refuse_spare

if TYPE_CHECKING:
    from typing import Protocol

    class Option(Protocol):
        name: str
        opts: List[str]
        nargs: int
        multiple: bool

    class Command(Protocol):
        params: List[Option]
        callback: Function

        def __call__(self, *, default_map: Dict[str, object]) -> object: ...


def find_command(function: Function) -> "Optional[Command]":
    found = from_typer(function)
    # By its shape, since Typer has a copy of click's classes.
    is_command = hasattr(type(found), "make_context") and callable(getattr(found, "callback", None))
    return found if is_command else None  # type: ignore[return-value]


def from_typer(function: Function) -> object:
    typer = sys.modules.get("typer.main")
    if typer is None:
        return function
    # Called by itself, it would get typer.Option(3) for 3.
    if any(isinstance(p.default, typer.ParameterInfo) for p in parameters_of(inspect.unwrap(function))):
        app = typer.Typer(add_completion=False)
        app.command()(function)
        return typer.get_command(app)
    return typer.get_command(function) if isinstance(function, typer.Typer) else function


def call_command(command: "Command", entry: str, args: Dict[str, str], variables: Dict[str, str], finish: Callable[[object], object]) -> object:
    options = {option.name: option for option in command.params}
    # An option may have another name on the command line than in the function.
    options.update({flag.lstrip("-"): option for option in command.params for flag in option.opts if is_alias(flag, option.name)})
    texts, spare, _ = assign(entry, options, args, variables)
    refuse_spare(entry, options, spare)
    # As defaults, which click converts and checks like words of the command line.
    defaults: Dict[str, object] = {}
    for name, text in texts.items():
        option = options[name]
        defaults[option.name] = as_items(text) if option.multiple or option.nargs != 1 else text
    # A command drops what its function returns, and exits.
    results: List[object] = []
    callback = command.callback
    command.callback = lambda **values: results.append(finish(callback(**values)))
    try:
        command(default_map=defaults)
    except SystemExit as end:
        if end.code:
            raise
    return results[-1] if results else None


def is_alias(flag: str, name: str) -> bool:
    return flag.startswith("--") and fold(flag[2:]) != fold(name)


def as_items(text: str) -> object:
    items = literal(text)
    return items if isinstance(items, (list, tuple)) else [text]
