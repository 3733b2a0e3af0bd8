"""Brings files from the bucket."""

import base64
import contextlib
import fcntl
import os
import re
import shutil
import stat
import threading
import zlib
from typing import TYPE_CHECKING, Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

from direct_base import PIECE_SIZE, REQUEST_SIZE, Failure, Progress, digest, each, on_disk, read_at
from direct_http import call, persist

if TYPE_CHECKING:
    from direct_base import Order, OrderedFile


class Piece(NamedTuple):
    url: int
    offset: int
    size: int
    hash: str


class Target:
    """A file that is to be on the disk."""

    def __init__(self, root: bytes, file: "OrderedFile") -> None:
        self.name = base64.b64decode(file["path"])
        self.path = os.path.join(root, self.name)
        folder, base = os.path.split(self.path)
        # Package filesync knows this form for a temporary file, and so lists none and clears them away.
        self.temp = os.path.join(folder, b".gpudev-%08x-%s-00000000.part" % (zlib.crc32(base), digest(base)[:8].encode()))
        self.mode, self.size, self.mtime = file["mode"], file["size"], file["mtime"]
        self.pieces = [Piece(p["url"], p["offset"], p["size"], p["hash"]) for p in file["pieces"]]
        self.missing = 0

    def holds(self, fd: int) -> Iterator[bool]:
        """Says of each piece whether a file has it."""
        for index, piece in enumerate(self.pieces):
            yield digest(read_at(fd, index * PIECE_SIZE, piece.size)) == piece.hash

    def is_there(self) -> bool:
        found = look(self.path)
        if not found or not stat.S_ISREG(found.st_mode) or found.st_size != self.size or not os.access(self.path, os.R_OK):
            return False
        labelled = stat.S_IMODE(found.st_mode) == self.mode and self.mtime in (0, found.st_mtime_ns)
        if not labelled and (found.st_nlink > 1 or found.st_uid != os.geteuid()):
            return False  # its mode and time are not ours to change
        with open(self.path, "rb") as file:
            if not all(self.holds(file.fileno())):
                return False
        if not labelled:
            self.label(self.path)
        return True

    def begin(self) -> List[bool]:
        """Makes the temporary file, or takes over that of an earlier attempt."""
        found = look(self.temp)
        if found and stat.S_ISREG(found.st_mode) and found.st_nlink == 1 and found.st_size <= self.size:
            os.chmod(self.temp, 0o600)
            with open(self.temp, "rb") as file:
                return list(self.holds(file.fileno()))
        if found:
            remove(self.temp)
        os.close(os.open(self.temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        return [False] * len(self.pieces)

    def write(self, index: int, data: bytes) -> None:
        with open(self.temp, "r+b") as file:
            file.seek(index * PIECE_SIZE)
            file.write(data)

    def label(self, path: bytes) -> None:
        os.chmod(path, self.mode)
        if self.mtime:
            os.utime(path, ns=(self.mtime, self.mtime))

    def finish(self) -> None:
        self.label(self.temp)
        os.rename(self.temp, self.path)


def look(path: bytes) -> Optional[os.stat_result]:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def unlock_folder(path: bytes) -> None:
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if mode & 0o700 != 0o700:
        os.chmod(path, mode | 0o700)


def remove(path: bytes) -> None:
    """Follows no link."""
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
        return
    unlock_folder(path)
    for parent, folders, _ in os.walk(path):
        for folder in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(folder):
                unlock_folder(folder)
    shutil.rmtree(path)


def make_way(target: Target, folder: bool, mirror: bool) -> None:
    """Removes a folder where a file belongs, or the reverse. Without mirror, only a link may go."""
    found = look(target.path)
    if found and stat.S_ISDIR(found.st_mode) != folder:
        if not mirror and not stat.S_ISLNK(found.st_mode):
            raise Failure("invalid", "it is a folder on one side and a file on the other", target.name)
        remove(target.path)


def in_ranges(pieces: Iterable[Piece]) -> List[List[Piece]]:
    """Groups pieces that one request can fetch. Reading across a small gap is quicker than another request."""
    ranges: List[List[Piece]] = []
    for piece in sorted(pieces):
        if ranges:
            first, last = ranges[-1][0], ranges[-1][-1]
            gap = piece.offset - last.offset - last.size
            if piece.url == last.url and 0 <= gap <= 256 << 10 and piece.offset + piece.size - first.offset <= REQUEST_SIZE:
                ranges[-1].append(piece)
                continue
        ranges.append([piece])
    return ranges


class Download:
    """Fetches each missing piece once, and writes it wherever it belongs."""

    def __init__(self, urls: Sequence[str], progress: Progress) -> None:
        self.urls, self.progress = urls, progress
        self.lock = threading.Lock()
        self.places: Dict[Piece, List[Tuple[Target, int]]] = {}
        self.skipped: List[Target] = []

    def plan(self, target: Target) -> None:
        with on_disk(target.name):
            if target.is_there():
                self.progress(target.size)
                self.skipped.append(target)
                return
            held = target.begin()
            target.missing = held.count(False)
            if not target.missing:
                target.finish()
        for index, piece in enumerate(target.pieces):
            if held[index]:
                self.progress(piece.size)
            else:
                with self.lock:
                    self.places.setdefault(piece, []).append((target, index))

    def fetch(self, pieces: List[Piece]) -> None:
        pieces.reverse()  # so that each is popped once it is written
        try:
            persist(lambda: self.read(pieces))
        except Failure as failure:
            if failure.kind == "damaged":
                target, failure.piece = self.places[pieces[-1]][0]
                failure.path = target.name
            raise

    def read(self, pieces: List[Piece]) -> None:
        at, end = pieces[-1].offset, pieces[0].offset + pieces[0].size
        with call(self.urls[pieces[0].url], {"Range": f"bytes={at}-{end - 1}"}) as response:
            if response.status != 206 and at > 0:
                raise Failure("refused", "it does not serve ranges")
            while pieces:
                piece = pieces[-1]
                response.read(piece.offset - at)
                data, at = response.read(piece.size), piece.offset + piece.size
                if len(data) < piece.size and response.length:
                    raise Failure("network", "its answer was cut off")
                if digest(data) != piece.hash:
                    raise Failure("damaged", "it does not match its hash")
                self.deliver(piece, data)
                del data  # or two pieces would be in memory
                pieces.pop()

    def deliver(self, piece: Piece, data: bytes) -> None:
        for target, index in self.places[piece]:
            with on_disk(target.name):
                target.write(index, data)
                with self.lock:
                    target.missing -= 1
                    whole = not target.missing
                if whole:
                    target.finish()
            self.progress(piece.size)


def enter(root: bytes, mirror: bool) -> None:
    """Makes the folder, and waits for any earlier copy of this program that still writes to it."""
    os.makedirs(root, exist_ok=True)
    real, home = os.path.realpath(root), os.getcwdb()
    if mirror and (os.path.commonpath([real, home]) == real or re.fullmatch(rb"/root|/(home|Users)(/[^/]+)?", real)):
        raise Failure("invalid", "a mirror would delete from a folder that is or holds a home folder")
    with contextlib.suppress(OSError):  # not every file system has locks
        fcntl.flock(os.open(root, os.O_RDONLY), fcntl.LOCK_EX)


def get(order: "Order", progress: Progress) -> List[Target]:
    """Returns the files that were right already. Folders come before what they hold."""
    root, mirror = base64.b64decode(order["root"]), order["mirror"]
    with on_disk(b""):
        enter(root, mirror)
    folders: List[Target] = []
    files: List[Target] = []
    for file in order["files"]:
        target = Target(root, file)
        (folders if file["folder"] else files).append(target)
        with on_disk(target.name):
            make_way(target, file["folder"], mirror)
            if file["folder"]:
                os.makedirs(target.path, exist_ok=True)
                unlock_folder(target.path)

    download = Download(order["urls"], progress)
    try:
        each(files, download.plan)
        each(in_ranges(download.places), download.fetch)
    except Failure as failure:
        if failure.kind not in ("network", "refused"):  # no later attempt goes on from them
            for target in files:
                with contextlib.suppress(OSError):
                    os.unlink(target.temp)
        raise

    if mirror:
        remove_extras(root, folders, files)
    for target in reversed(folders):
        with on_disk(target.name), contextlib.suppress(PermissionError):  # a folder that was there may be another user's
            target.label(target.path)
    return download.skipped


def remove_extras(root: bytes, folders: List[Target], files: List[Target]) -> None:
    wanted: Dict[bytes, Set[bytes]] = {name: set() for name in [b""] + [target.name for target in folders]}
    for target in folders + files:
        wanted[os.path.dirname(target.name)].add(target.path)
    for folder, paths in wanted.items():
        with on_disk(folder):
            listed = {os.path.join(root, folder, name) for name in os.listdir(os.path.join(root, folder))}
            # Where a file system ignores case or accents, a wanted file may be listed under an old spelling.
            respelled = {os.lstat(path).st_ino for path in paths - listed}
            for path in listed - paths:
                if os.lstat(path).st_ino not in respelled:
                    remove(path)
