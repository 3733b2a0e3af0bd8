"""Call the function, and run what it returns to its end."""

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import ContextDecorator
from types import ModuleType
from typing import AsyncIterator, Awaitable, Callable, Dict, Generator, NoReturn

from .. import log
from .click import call_command, find_command
from .hydra import HydraMain
from .parameters import fill
from .standard import standard_library


def call(module: ModuleType, entry: str, args: Dict[str, str], variables: Dict[str, str], is_first: Callable[[], bool]) -> object:
    file, _, name = entry.rpartition("::")
    function = getattr(module, name, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if inspect.isfunction(value) and value.__module__ == module.__name__]
        sys.exit(f"{file} has no function {name}; it has: {', '.join(own) or 'none'}")
    if inspect.isclass(function):
        sys.exit(f"{entry} is a class, and making one need not run anything; name a function that uses it")
    finish = Finisher(entry, is_first).finish
    hydra = HydraMain.find(function)
    if hydra:
        return hydra.call(function, entry, args, variables, finish)
    command = find_command(function)
    if command:
        return call_command(command, entry, args, variables, finish)
    with standard_library:
        positional, named = fill(function, entry, vars(module), args, variables)
    return finish(function(*positional, **named))


class Finisher:
    def __init__(self, entry: str, is_first: Callable[[], bool]) -> None:
        self.entry = entry
        self.is_first = is_first

    def finish(self, value: object) -> object:
        while True:
            if inspect.isawaitable(value):
                value = wait_for(value)
            elif inspect.isasyncgen(value):
                value = wait_for(self.drain_async(value))
            elif inspect.isgenerator(value):
                value = self.drain(value)
            elif is_deferred(value):
                sys.exit(
                    f"{self.entry} returned a {type(value).__name__} that nothing would run; name a function that does the work when it is called"
                )
            else:
                return value

    def drain(self, generator: "Generator[object, NoReturn, object]") -> object:
        last = None
        while True:
            try:
                last = next(generator)
            except StopIteration as end:
                return last if end.value is None else end.value
            self.note(last)

    async def drain_async(self, generator: AsyncIterator[object]) -> object:
        last = None
        async for last in generator:
            self.note(last)
        return last

    def note(self, item: object) -> None:
        if isinstance(item, dict) and self.is_first():
            log(item)


def is_deferred(value: object) -> bool:
    """Whether a value is work that has yet to be done."""
    if inspect.isroutine(value) or isinstance(value, (functools.partial, ContextDecorator)):
        return True
    # An open file is an iterator too, but no work.
    is_lazy = isinstance(value, Iterator) and not hasattr(value, "fileno")
    return is_lazy or hasattr(type(value), "__aenter__") or hasattr(type(value), "__anext__")


def wait_for(awaitable: Awaitable[object]) -> object:
    with standard_library:
        import asyncio

        # The first loop makes more imports.
        asyncio.new_event_loop().close()

    async def wait() -> object:
        return await awaitable

    # Python 3.6 has no asyncio.run.
    run = getattr(asyncio, "run", None) or asyncio.get_event_loop().run_until_complete
    return run(wait())
