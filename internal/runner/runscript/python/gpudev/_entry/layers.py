"""Look under a function's decorators, with or without functools.wraps.

A variable for a parameter under one that has no **kwargs fails the run, which would otherwise train with the default.
"""

import functools
import inspect
import sys
from typing import Callable, Dict, List, Optional

Function = Callable[..., object]
Parameter = inspect.Parameter


def layers_of(function: Function, name: str) -> List[Function]:
    """The entry, and then each function that a call of it is passed on to."""
    layers = [function]
    while True:
        inner = under(layers[-1], name)
        if inner is None or any(inner is layer for layer in layers):
            return layers
        layers.append(inner)


def under(layer: Function, name: str) -> Optional[Function]:
    if isinstance(layer, functools.partial):
        return layer.func if any(p.kind == p.VAR_KEYWORD for p in parameters_of(layer)) else None
    # A decorator that sets a signature of its own knows best.
    if hasattr(layer, "__signature__"):
        return None
    if hasattr(layer, "__wrapped__"):
        wrapped: Function = layer.__wrapped__
        return wrapped
    if getattr(layer, "__name__", None) == name:
        return None
    # Without functools.wraps, a decorator holds the function in its closure or its attributes.
    values = closure(layer) if inspect.isfunction(layer) else getattr(layer, "__dict__", {})
    held: List[Function] = [value for value in values.values() if inspect.isfunction(value) and value is not layer]
    for choice in [f for f in held if f.__name__ == name], [f for f in held if passes_on(f)], held:
        if len(choice) == 1 and (choice[0].__name__ == name or passes_on(layer)):
            return choice[0]
    return None


def passes_on(layer: Function) -> bool:
    return {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD} <= {p.kind for p in parameters_of(layer)}


def closure(function: Function) -> Dict[str, object]:
    held = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            held[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return held


def parameters_of(layer: Function) -> List[Parameter]:
    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            # An annotation may name what is imported only for a type checker.
            return list(inspect.signature(layer, follow_wrapped=False, annotation_format=Format.FORWARDREF).parameters.values())
        return list(inspect.signature(layer, follow_wrapped=False).parameters.values())
    except ValueError:  # written in C
        return [Parameter("kwargs", Parameter.VAR_KEYWORD)]
