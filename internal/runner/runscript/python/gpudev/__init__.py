"""Declare a function's machine, and log metrics, for a gpudev run."""

# This package imports only what Python has loaded at its start, since a project may have a json.py of its own.
import os
import sys

from ._encode import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Mapping, Optional, TypeVar

    _Function = TypeVar("_Function", bound=Callable[..., object])

__all__ = ["App", "Image", "log"]


class Image:
    """The usual images. Any other is given by its reference, as a string."""

    @staticmethod
    def cuda_pytorch() -> str:
        """The provider's image with PyTorch, for NVIDIA's GPUs."""
        return "cuda-pytorch"

    @staticmethod
    def rocm_pytorch() -> str:
        """The provider's image with PyTorch, for AMD's GPUs."""
        return "rocm-pytorch"


class App:
    """Holds the functions that declare their machines. Its name is only a label."""

    def __init__(self, name: "Optional[str]" = None) -> None:
        self.name = name

    def function(
        self, *, gpu: "Optional[str]" = None, image: "Optional[str]" = None, timeout: "Optional[float]" = None
    ) -> "Callable[[_Function], _Function]":
        """Declare a machine, as in gpu="H100:4" and timeout=2 * 60 * 60, which is in seconds.

        gpudev reads the arguments from the file without running it, so they must be literals,
        arithmetic, or constants of that file. The function is returned unchanged.
        """
        return lambda function: function


def log(__metrics: "Optional[Mapping[str, object]]" = None, **named: object) -> None:
    """Add one line to the run's metrics, as in log(loss=0.3, step=4) or log({"eval/loss": 0.4}).

    Tensors and arrays are converted. Several processes may log at once. Outside a run, the line goes to stderr.
    """
    line = encode(dict(__metrics or {}, **named)) + b"\n"
    path = os.environ.get("GPUDEV_METRICS")
    if not path:
        sys.stderr.write(line.decode())
        return
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        # One write keeps the line whole. Only a full disk cuts it short, and the next write then raises.
        while line:
            line = line[os.write(file, line) :]
    finally:
        os.close(file)
