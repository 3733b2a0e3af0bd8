"""Call a run's entry function as plain Python would. This runs on Python 3.6 and later.

During the call, sys.argv[0] is a launcher outside the working folder. Starting that again, as Lightning does for each
rank, calls the function with the same values. Only the first process gives the result and a generator's metrics.
"""

import os
import sys

from .._encode import encode
from .standard import standard_library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Dict, Tuple


def start(is_main: bool, record: str, file: bytes, name: bytes, args: "Dict[bytes, bytes]", variables: "Dict[bytes, bytes]") -> None:
    try:
        run(is_main, record, file, name, args, variables)
    except Exception as error:
        # The traceback begins in the user's code, as under plain Python.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith((__name__, "importlib._bootstrap", "_frozen_importlib")):
            frames = frames.tb_next
        # A mistake in the file's syntax, or one of ours, has no such frame.
        frames = frames or (None if isinstance(error, SyntaxError) else error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


def run(is_main: bool, record: str, file: bytes, name: bytes, args: "Dict[bytes, bytes]", variables: "Dict[bytes, bytes]") -> None:
    """Load the file, and call the function unless this is a worker of multiprocessing."""
    first, folder = first_process(record)
    result_path = os.environ.get("GPUDEV_RESULT", "")
    # Or Hydra looks for its config folder as a package, not beside the file.
    os.environ.setdefault("HYDRA_MAIN_MODULE", "__main__")
    entry = os.fsdecode(file) + "::" + name.decode()
    with standard_library:
        from .load import Source

    source = Source(folder, os.fsdecode(file))
    # What the file works out from sys.argv[0] as it is imported, such as its folder, is then right.
    launcher, sys.argv[0] = sys.argv[0], source.path
    try:
        module = source.load()
    except SystemExit as end:
        if end.code in (None, 0):
            sys.exit(f'{entry} was never called: the file exited as it was imported; put that code under `if __name__ == "__main__":`')
        raise
    if sys.argv[:1] == [source.path]:
        sys.argv[0] = launcher
    if not is_main:
        return
    lend_names(module)
    with standard_library:
        from .call import call

    value = call(module, entry, decoded(args), decoded(variables), is_first=lambda: os.getpid() == first)
    if value is not None and os.getpid() == first:
        text = encode(value)
        with open(result_path, "wb") as result:
            result.write(text)


def first_process(record: str) -> "Tuple[int, str]":
    """The id and the folder of the process that the run started. A copy may be started from another folder."""
    with open(record, "r+b") as file:
        text = file.read()
        if not text:
            text = b"%d %s" % (os.getpid(), os.getcwdb())
            file.write(text)
    pid, _, folder = text.partition(b" ")
    return int(pid), os.fsdecode(folder)


def lend_names(module: "ModuleType") -> None:
    """Let pickle find the file's classes in __main__, where `python train.py` saved them."""
    main = vars(sys.modules["__main__"])
    main.update({name: value for name, value in vars(module).items() if not name.startswith("__")})


def decoded(settings: "Dict[bytes, bytes]") -> "Dict[str, str]":
    return {name.decode("utf-8", "surrogateescape"): text.decode("utf-8", "surrogateescape") for name, text in settings.items()}
