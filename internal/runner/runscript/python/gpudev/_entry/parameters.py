"""Give args and variables to a function's parameters, by the rules of pyentry's Check."""

import inspect
import sys
from typing import Callable, Dict, Iterable, List, Mapping, Tuple

from .convert import Converter

Function = Callable[..., object]
Parameter = inspect.Parameter


def fill(
    function: Function, entry: str, names: Mapping[str, object], args: Dict[str, str], variables: Dict[str, str]
) -> Tuple[List[object], Dict[str, object]]:
    name = entry.rpartition("::")[2]
    inner = innermost(function, name)
    # A decorator that sets a signature of its own knows best.
    parameters = parameters_of(inner if inspect.unwrap(function) is not inner else function)
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    rest = next((p for p in parameters if p.kind == p.VAR_KEYWORD), None)
    texts, spare = match(entry, named, args)
    varied, spare_variables = match(entry, named, variables)
    texts.update(varied)
    if spare and not rest:
        sys.exit(f"{entry} has no parameter left for the arg {min(spare)}; it has: {', '.join(named) or 'none'}")
    # The **kwargs of a library's object, such as a click command, are not meant for a trial's variables.
    if rest and inspect.isfunction(inner) and inner.__name__ == name:
        spare.update(spare_variables)

    converter = Converter(getattr(inner, "__globals__", names))
    values = {}
    for key, text in {**spare, **texts}.items():
        parameter = named.get(key, rest)
        assert parameter is not None
        try:
            values[key] = converter.for_parameter(text, parameter)
        except ValueError as error:
            sys.exit(f"the parameter {key} of {entry} cannot take {text[:80]!r}: {error}")
    missing = [key for key, p in named.items() if p.default is p.empty and key not in values]
    # A decorator may supply them.
    if missing and inner is function:
        sys.exit(f"{entry} needs a value for its parameter {missing[0]}")
    positional = [values.pop(key, p.default) for key, p in named.items() if p.kind == p.POSITIONAL_ONLY and key not in missing]
    return positional, values


def innermost(function: Function, name: str) -> Function:
    """The function under the decorators, also under those that do without functools.wraps."""
    layers = [function]
    for layer in layers:
        inner: Function = inspect.unwrap(layer)
        if getattr(inner, "__name__", name) == name:
            return inner
        if inspect.isfunction(inner) and inner.__code__.co_flags & inspect.CO_VARKEYWORDS:
            layers.extend(held for held in closure(inner).values() if inspect.isfunction(held) and held not in layers)
    return inspect.unwrap(function)  # type: ignore[no-any-return]


def closure(function: Function) -> Dict[str, object]:
    held = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            held[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return held


def parameters_of(function: Function) -> List[Parameter]:
    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            # An annotation may name what is imported only for a type checker.
            return list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values())
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # written in C
        return [Parameter("kwargs", Parameter.VAR_KEYWORD)]


def fold(name: str) -> str:
    return name.lower().replace(".", "_").replace("-", "_")


def match(entry: str, names: Iterable[str], settings: Dict[str, str]) -> Tuple[Dict[str, str], Dict[str, str]]:
    """Sort settings into those for these names, by the exact name or else the folded one, and the rest."""
    filled = {name: settings[name] for name in names if name in settings}
    unfilled = [name for name in names if name not in filled]
    spare = {}
    for key in sorted(set(settings) - set(filled)):
        fitting = [name for name in unfilled if fold(name) == fold(key)]
        if not fitting:
            spare[key] = settings[key]
        elif len(fitting) > 1:
            sys.exit(f"{key} may mean {' or '.join(fitting)} of {entry}; write it exactly")
        elif fitting[0] in filled:
            sys.exit(f"{fitting[0]} of {entry} is set twice, the second time as {key}")
        else:
            filled[fitting[0]] = settings[key]
    return filled, spare
