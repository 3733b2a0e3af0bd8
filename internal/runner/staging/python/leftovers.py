"""Finds the files that a client would fetch from a working folder, by the rules of package filesync."""

import errno
import fnmatch
import glob
import os
import re
import stat
from typing import Callable, Dict, FrozenSet, Iterator, List, NamedTuple, Optional, Set, Tuple

ANY_FOLDERS = "**"
MOST_ENTRIES = 1_000_000
NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
TEMPORARY = re.compile(rb"\.gpudev-pin-.*|\.gpudev(-[0-9a-f]{8}){3}\.part", re.DOTALL)  # what a transfer may leave


class Found(NamedTuple):
    path: bytes  # from the working folder
    info: os.stat_result
    link: bytes  # the text of a link that stays one


class Unfit(Exception):
    """The files are for a client to fetch. The text says why."""


def as_text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def join(folder: bytes, name: bytes) -> bytes:
    return name if folder == b"." else folder + b"/" + name


def within(folder: bytes, path: bytes) -> bool:
    return folder == b"." or path == folder or path.startswith(folder.rstrip(b"/") + b"/")


def look(path: bytes) -> Optional[os.stat_result]:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno in NOT_THERE:
            return None
        raise


def expression(part: str) -> str:
    """Translates the syntax of Go's path.Match, in which a class may also begin with "!"."""
    out = ""
    for token in re.findall(r"\\.|\[(?:\\.|[^\]\\])*\]|.", part, re.DOTALL):
        if token in ("*", "?"):
            out += ".*" if token == "*" else "."
        elif token[0] == "[":
            negated = token[1] in "!^"
            ranges = re.findall(r"\\?(.)(?:-\\?(.))?", token[1 + negated : -1], re.DOTALL)
            members = "|".join(f"[{re.escape(low)}-{re.escape(high or low)}]" for low, high in ranges if low <= (high or low)) or "(?!)"
            out += f"(?!{members})." if negated else f"(?:{members})"
        else:
            out += re.escape(token[-1])
    return out


class Pattern:
    """Follows a path name by name. A state holds the parts that the next name could meet."""

    def __init__(self, text: str) -> None:
        self.parts = [part for part in text.split("/") if part not in ("", ".")]
        if self.parts[-1:] == [ANY_FOLDERS]:
            self.parts.append("*")
        self.expressions = [re.compile(expression(part), re.DOTALL) for part in self.parts]
        self.start = frozenset(self.arrive(0))

    def arrive(self, at: int) -> Iterator[int]:
        yield at
        while self.parts[at : at + 1] == [ANY_FOLDERS]:
            at += 1
            yield at

    def matched(self, state: FrozenSet[int]) -> bool:
        return len(self.parts) in state

    def step(self, state: FrozenSet[int], name: str) -> FrozenSet[int]:
        if self.matched(state):
            return state
        after: Set[int] = set()
        for at in state:
            if self.parts[at] == ANY_FOLDERS:
                after.update(self.arrive(at))
            elif name == self.parts[at] or self.expressions[at].fullmatch(name):
                after.update(self.arrive(at + 1))
        return frozenset(after)


class Walk:
    """Lists what lies under a root and matches a pattern. links is "follow", "skip", or "keep" for those that stay inside."""

    def __init__(self, root: bytes, links: str, pattern: str = "", prunes: Callable[[bytes], bool] = lambda _: False) -> None:
        self.root, self.links, self.pattern, self.prunes = root, links, Pattern(pattern), prunes
        self.found: List[Found] = []
        self.folders: List[bytes] = []  # those that match
        self.entries = 0
        info = look(root)
        if info:
            self.visit(root, info, self.pattern.start, ())

    def visit(self, path: bytes, info: os.stat_result, state: FrozenSet[int], above: Tuple[bytes, ...]) -> None:
        matched = self.pattern.matched(state)
        if stat.S_ISREG(info.st_mode) and matched:
            self.found.append(Found(path, info, b""))
        if not stat.S_ISDIR(info.st_mode):
            return
        real = os.path.realpath(path)
        if any(within(real, folder) for folder in above):
            return  # following it would never end
        if matched:
            self.folders.append(path)
        for name in sorted(os.listdir(path)):
            self.entries += 1
            if self.entries > MOST_ENTRIES:
                raise Unfit(f"{as_text(self.root)} holds over {MOST_ENTRIES} files")
            after = self.pattern.step(state, as_text(name))
            if after and not TEMPORARY.fullmatch(name):
                self.enter(join(path, name), after, (*above, real))

    def enter(self, path: bytes, state: FrozenSet[int], above: Tuple[bytes, ...]) -> None:
        info: Optional[os.stat_result] = os.lstat(path)
        if info and stat.S_ISLNK(info.st_mode):
            unmoved = above[-1] == os.path.normpath(os.path.join(above[0], os.path.relpath(os.path.dirname(path) or b".", self.root)))
            if self.links == "keep" and unmoved and within(above[0], os.path.realpath(path)):
                self.found.append(Found(path, info, self.link_text(path, above[-1])))
                return
            info = None if self.links == "skip" else look(path)
        if info and not (stat.S_ISDIR(info.st_mode) and self.prunes(path)):
            self.visit(path, info, state, above)

    @staticmethod
    def link_text(path: bytes, real_folder: bytes) -> bytes:
        text = os.readlink(path)
        if os.path.isabs(text) or b".." in text.split(b"/"):
            return os.path.relpath(os.path.realpath(path), real_folder)
        return os.path.normpath(text)


def folder_rules(rules: List[str]) -> Callable[[bytes], bool]:
    """Matches folders as .gitignore does, for lines of one name. One that begins with "/" is for the top folder."""

    def prunes(path: bytes) -> bool:
        return any(fnmatch.fnmatchcase(as_text(path if rule[0] == "/" else os.path.basename(path)), rule.strip("/")) for rule in rules)

    return prunes


def open_for_writing() -> Set[Tuple[int, int]]:
    """Returns the devices and inodes of such files, where /proc tells."""
    found = set()
    for descriptor in glob.glob("/proc/[0-9]*/fd/*"):
        try:
            if os.lstat(descriptor).st_mode & stat.S_IWUSR:
                info = os.stat(descriptor)
                found.add((info.st_dev, info.st_ino))
        except OSError:
            pass  # it has been closed, or is another user's
    return found


def is_log(path: bytes) -> bool:
    """As filesync.IsLog."""
    name = as_text(os.path.basename(path)).lower()
    extension = name[name.rfind(".") :] if "." in name else ""
    if extension in ("", ".txt") and {"log", "logs", "stdout", "stderr"} & set(re.split(r"[\W\d_]", name)):
        return True
    return "tfevents" in name or extension in (".log", ".out", ".err", ".jsonl", ".ndjson", ".csv", ".tsv", ".wandb", ".stdout", ".stderr")


def versions(files: List[Found]) -> Dict[bytes, Tuple[int, int, int, bytes]]:
    return {file.path: (file.info.st_size, file.info.st_mtime_ns, file.info.st_ino, file.link) for file in files}
