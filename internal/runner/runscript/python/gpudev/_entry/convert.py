"""Turn text into what a parameter's annotation or default asks for. A ValueError says what it takes."""

import ast
import enum
import inspect
import json
import os
from collections import abc
from typing import Callable, Dict, Iterable, List, Mapping, Tuple

from . import scalars
from .hints import LITERAL, UNION, Hint, parse

NoneType = type(None)
SCALARS: Dict[object, Callable[[str], object]] = {
    NoneType: scalars.to_none,
    bool: scalars.to_bool,
    int: scalars.to_int,
    float: scalars.to_float,
    str: str,
    bytes: os.fsencode,
}
SEQUENCES: Dict[object, Callable[[List[object]], object]] = {
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Iterable: list,
    abc.Collection: list,
    abc.Set: set,
}
MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
MAX_MEMBERS = 1000


class Converter:
    def __init__(self, names: Mapping[str, object]) -> None:
        self.names = names

    def for_parameter(self, text: str, parameter: inspect.Parameter) -> object:
        annotated = parameter.annotation is not parameter.empty
        hints = self.members(parameter.annotation) if annotated else [Hint(None)]
        if parameter.default is None:
            hints.append(Hint(NoneType))
        elif parameter.default is not parameter.empty and not any(is_known(hint) for hint in hints):
            try:
                return self.like(parameter.default, text)
            except ValueError:
                if not annotated:
                    raise
        return self.one_of(hints, text)

    def like(self, default: object, text: str) -> object:
        if type(default) is int:
            return scalars.to_number(text)
        return self.convert(Hint(float if isinstance(default, float) else type(default)), text)

    def members(self, annotation: object) -> List[Hint]:
        hints = [parse(annotation, self.names)]
        for hint in hints:
            # An alias may hold itself.
            if hint.origin == UNION and len(hints) < MAX_MEMBERS:
                hints.extend(parse(member, self.names) for member in hint.args)
        return [hint for hint in hints if hint.origin != UNION] or [Hint(None)]

    def one_of(self, hints: List[Hint], text: str) -> object:
        """None comes first, and the types that take any text last."""
        problems = []
        for hint in sorted(hints, key=lambda hint: (hint.origin is not NoneType, takes_any_text(hint))):
            try:
                return self.convert(hint, text)
            except ValueError as error:
                problems.append(str(error))
        raise ValueError(", or ".join(problems))

    def convert(self, hint: Hint, text: str) -> object:
        origin = hint.origin
        if origin in SCALARS:
            return SCALARS[origin](text)
        if origin == LITERAL:
            return self.choose([(choice, choice) for choice in hint.args], text)
        if origin in SEQUENCES:
            return SEQUENCES[origin](self.items(hint, text))
        if origin in MAPPINGS:
            return self.mapping(hint, text)
        if isinstance(origin, enum.EnumMeta):
            members: Mapping[str, enum.Enum] = origin.__members__
            spellings: List[Tuple[object, object]] = list(members.items())
            spellings += [(member.value, member) for member in members.values()]
            spellings += [(text, member) for name, member in members.items() if name.lower() == text.lower()]
            return self.choose(spellings, text)
        if is_path(origin):
            return text if inspect.isabstract(origin) or not callable(origin) else origin(text)
        found = literal(text) if text.startswith(("[", "{")) else None
        return found if isinstance(found, (list, dict)) else scalars.guess(text)

    def choose(self, choices: List[Tuple[object, object]], text: str) -> object:
        """Each choice is a value that the text may spell, and what it then stands for."""
        for spelling, choice in sorted(choices, key=lambda pair: not isinstance(pair[0], str)):
            try:
                if self.convert(Hint(type(spelling)), text) == spelling:
                    return choice
            except ValueError:
                continue
        raise ValueError("it takes " + " or ".join(repr(spelling) for spelling, _ in choices))

    def items(self, hint: Hint, text: str) -> List[object]:
        found = literal(text)
        if not isinstance(found, (list, tuple, set)):
            raise ValueError('it takes a list such as [1, 2] or ["a", "b"]')
        annotations: Iterable[object] = [hint.args[0] if hint.args else object] * len(found)
        if hint.origin is tuple and hint.args and hint.args[-1] is not Ellipsis:
            if len(found) != len(hint.args):
                raise ValueError(f"it takes {len(hint.args)} items")
            annotations = hint.args
        return [self.item(annotation, item) for annotation, item in zip(annotations, found)]

    def mapping(self, hint: Hint, text: str) -> Dict[object, object]:
        found = literal(text)
        if not isinstance(found, dict):
            raise ValueError('it takes a dict such as {"a": 1}')
        keys, values = hint.args if len(hint.args) == 2 else (object, object)
        return {self.item(keys, key): self.item(values, value) for key, value in found.items()}

    def item(self, annotation: object, item: object) -> object:
        hints = self.members(annotation)
        if not all(is_known(hint) for hint in hints) or any(type(item) is hint.origin and not hint.args for hint in hints):
            return item
        if not isinstance(item, str):
            # As text, the number 1.10 would come out as "1.1".
            hints = [hint for hint in hints if not takes_any_text(hint)]
        if not hints:
            raise ValueError("its items take quotes")
        try:
            return self.one_of(hints, item if isinstance(item, str) else repr(item))
        except ValueError as error:
            raise ValueError(f"for the item {item!r}, {error}") from None


def literal(text: str) -> object:
    for read in (json.loads, ast.literal_eval):
        try:
            return read(scalars.trim(text))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def is_path(origin: object) -> bool:
    return isinstance(origin, type) and issubclass(origin, os.PathLike)


def is_known(hint: Hint) -> bool:
    origin = hint.origin
    return origin in (*SCALARS, *SEQUENCES, *MAPPINGS, LITERAL) or isinstance(origin, enum.EnumMeta) or is_path(origin)


def takes_any_text(hint: Hint) -> bool:
    return hint.origin in (str, bytes) or is_path(hint.origin) or not is_known(hint)
