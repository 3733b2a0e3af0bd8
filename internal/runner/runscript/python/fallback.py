"""A run's gpudev.py. PYTHONPATH comes before site-packages, so this first looks there for a module of its name."""

import os
import sys


def choose() -> None:
    here = os.path.dirname(__file__)
    ours = __import__("_gpudev")
    place = sys.path.index(here) if here in sys.path else len(sys.path)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    del sys.modules["gpudev"]
    try:
        theirs = __import__("gpudev")
    except ModuleNotFoundError as error:
        if error.name != "gpudev":
            raise
        sys.modules["gpudev"] = ours
    else:
        # A mere folder of that name: it may hold the user's modules, or be a checkout of gpudev.
        if not getattr(theirs, "__file__", None):
            vars(theirs).update({name: getattr(ours, name) for name in ours.__all__})
    finally:
        sys.path.insert(place, here)


choose()
