"""The program that a run starts for its entry. Starting it again, as launchers do, calls the entry again."""

import os
import sys


def launch(*entry: object) -> None:
    """The client adds the call of this, with the arguments of _entry.start."""
    here = os.path.dirname(os.path.realpath(__file__))
    # This file has the name of the user's, which must not find it.
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
    library = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "library")
    if library not in sys.path:
        sys.path.append(library)
    __import__("_gpudev._entry", fromlist=["start"]).start(__name__ == "__main__", here + ".first", *entry)
