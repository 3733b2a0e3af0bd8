"""Give args and variables to a function's parameters, by the rules of pyentry's Check."""

import sys
from typing import Dict, Iterable, List, Mapping, Optional, Tuple

from .convert import Converter
from .layers import Function, Parameter, layers_of, parameters_of, passes_on

Texts = Dict[str, str]


def fill(function: Function, entry: str, names: Mapping[str, object], args: Texts, variables: Texts) -> Tuple[List[object], Dict[str, object]]:
    name = entry.rpartition("::")[2]
    layers = layers_of(function, name)
    inner = layers[-1]
    named, rest = reachable(layers)
    texts, spare, spare_variables = assign(entry, named, args, variables)
    if not rest:
        refuse_spare(entry, named, spare)
        # One with no default is the decorator's to supply.
        cut_off, _ = match(entry, [p.name for p in parameters_of(inner) if p.default is not p.empty and p.name not in named], spare_variables)
        if cut_off:
            sys.exit(f"the parameter {min(cut_off)} of {entry} would keep its default, since a decorator does not pass it on; give that **kwargs")
    # The **kwargs of a library's object or wrapper are not meant for a trial's variables.
    elif getattr(inner, "__name__", None) == name or not passes_on(inner):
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


def reachable(layers: List[Function]) -> Tuple[Dict[str, Parameter], Optional[Parameter]]:
    """The parameters that a call can set, down to the first layer without **kwargs, and the **kwargs that are left."""
    named: Dict[str, Parameter] = {}
    for layer in layers:
        parameters = parameters_of(layer)
        named.update({p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)})
        rest = next((p for p in parameters if p.kind == p.VAR_KEYWORD), None)
        if not rest:
            break
    return named, rest


def assign(entry: str, names: Iterable[str], args: Texts, variables: Texts) -> Tuple[Texts, Texts, Texts]:
    """The texts for these names, and the args and the variables that are left."""
    texts, spare_args = match(entry, names, args)
    varied, spare_variables = match(entry, names, variables)
    return {**texts, **varied}, spare_args, spare_variables


def refuse_spare(entry: str, names: Iterable[str], spare_args: Texts) -> None:
    if spare_args:
        sys.exit(f"{entry} has no parameter left for the arg {min(spare_args)}; it has: {', '.join(names) or 'none'}")


def fold(name: str) -> str:
    return name.lower().replace(".", "_").replace("-", "_")


def match(entry: str, names: Iterable[str], settings: Texts) -> Tuple[Texts, Texts]:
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
