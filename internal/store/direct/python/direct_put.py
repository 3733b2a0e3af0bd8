"""Sends files to the bucket, with or without a client."""

import base64
import contextlib
import os
import resource
import stat
import threading
import time
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

from direct_base import PIECE_SIZE, REQUEST_SIZE, Emit, Failure, Progress, as_failure, digest, each, on_disk, read_at
from direct_http import in_slices, persist, put_body

LARGEST_OBJECT = 4 << 30
SECOND = 10**9


class Source(NamedTuple):
    """One version of a file."""

    path: bytes  # from the root
    mode: int
    size: int
    mtime: int  # in nanoseconds, or rounded down to a second
    inode: int  # 0: unknown
    log: bool  # if it has grown, its first bytes will do

    def is_in(self, found: os.stat_result) -> bool:
        if not stat.S_ISREG(found.st_mode) or self.inode not in (0, found.st_ino):
            return False
        same_time = self.mtime in (found.st_mtime_ns, found.st_mtime_ns // SECOND * SECOND)
        return (found.st_size == self.size and same_time) or (self.log and found.st_size > self.size)


class Reading:
    """A source on its way."""

    def __init__(self, root: bytes, source: Source) -> None:
        self.source, self.path = source, os.path.join(root, source.path)
        self.hashes = [""] * -(-source.size // PIECE_SIZE)
        self.reread: Set[int] = set()
        self.pin: Optional[int] = None
        self.changed = False
        self.rested_ctime = 0  # its ctime at the start, if no write could have left that as it was

    def size_of(self, index: int) -> int:
        return min(PIECE_SIZE, self.source.size - index * PIECE_SIZE)

    def open(self) -> Optional[int]:
        try:
            return os.open(self.path, os.O_RDONLY | os.O_NONBLOCK) if self.pin is None else os.dup(self.pin)
        except (FileNotFoundError, NotADirectoryError):
            return None

    @contextlib.contextmanager
    def opened(self) -> Iterator[Optional[int]]:
        """Gives None, for good, once the version is gone."""
        with on_disk(self.source.path):
            fd = None if self.changed else self.open()
            try:
                if fd is None or not self.source.is_in(os.fstat(fd)):
                    self.changed = True
                yield None if self.changed else fd
            finally:
                if fd is not None:
                    os.close(fd)

    def begin(self, pin: bool) -> None:
        """A pin keeps the file open, so that it may be renamed or deleted meanwhile."""
        with self.opened() as fd:
            if fd is not None:
                self.pin = os.dup(fd) if pin else None
                ctime = os.fstat(fd).st_ctime_ns
                self.rested_ctime = ctime if ctime < (time.time() - 3) * SECOND else 0

    def read(self, index: int) -> bytes:
        with self.opened() as fd:
            return b"" if fd is None else read_at(fd, index * PIECE_SIZE, self.size_of(index))

    def read_again(self, index: int) -> Optional[bytes]:
        data = self.read(index)
        if len(data) != self.size_of(index) or digest(data) != self.hashes[index]:
            self.changed = True
            return None
        self.reread.add(index)
        return data

    def doubtful(self) -> List[int]:
        """Lists the pieces that need a second reading, since a writer can put the mtime back."""
        with self.opened() as fd:
            if fd is None or os.fstat(fd).st_ctime_ns == self.rested_ctime:
                return []
        return [index for index in range(len(self.hashes)) if index not in self.reread]


Place = Tuple[Reading, int]


def room_for_pins() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1 << 16 if hard == resource.RLIM_INFINITY else min(hard, 1 << 16)
    if soft == resource.RLIM_INFINITY:
        return wanted
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        soft = wanted
    return soft - 128


class Upload:
    """Hashes all pieces first, since a PUT must state its length, and then sends those that the bucket lacks."""

    def __init__(self, readings: List[Reading], known: Set[str], emit: Emit, progress: Progress) -> None:
        self.readings, self.stored, self.emit, self.progress = readings, known, emit, progress
        self.lock = threading.Lock()
        self.places: Dict[str, List[Place]] = {}

    def size_of(self, piece: str) -> int:
        reading, index = self.places[piece][0]
        return reading.size_of(index)

    def hash(self, place: Place) -> None:
        reading, index = place
        data = reading.read(index)
        reading.hashes[index] = digest(data)
        if len(data) != reading.size_of(index):
            reading.changed = True

    def pack(self, slots: int) -> List[List[str]]:
        """Shares the new pieces out among objects, which grow as large as they must to fit the slots."""
        for reading in self.readings:
            for index, piece in enumerate([] if reading.changed else reading.hashes):
                if piece not in self.stored:
                    self.places.setdefault(piece, []).append((reading, index))
        total = sum(map(self.size_of, self.places))
        if total > slots * (LARGEST_OBJECT - PIECE_SIZE):
            raise Failure("invalid", f"{total} bytes do not fit in {slots} objects")
        self.progress(sum(reading.source.size for reading in self.readings) - total)
        objects: List[List[str]] = []
        room = 0
        for piece in self.places:
            if room <= 0:
                objects.append([])
                room = max(REQUEST_SIZE, -(-total // slots))
            objects[-1].append(piece)
            room -= self.size_of(piece)
        return objects

    def send(self, slot: int, url: str, pieces: List[str]) -> None:
        lost: Set[str] = set()
        counted: Set[str] = set()

        def content(piece: str) -> bytes:
            for reading, index in self.places[piece]:
                data = reading.read_again(index)
                if data:
                    return data
            lost.add(piece)
            return bytes(self.size_of(piece))  # the length was promised

        def body() -> Iterator[bytes]:
            for piece in pieces:
                yield from in_slices(content(piece))
                if piece not in counted:
                    counted.add(piece)
                    self.progress(self.size_of(piece))

        persist(lambda: put_body(url, sum(map(self.size_of, pieces)), body(), map(content, pieces)))
        with self.lock:
            self.emit({"object": {"slot": slot, "pieces": [{"size": self.size_of(p), **({} if p in lost else {"hash": p})} for p in pieces]}})

    def confirm(self, place: Place) -> None:
        place[0].read_again(place[1])

    def run(self, slots: Sequence[str]) -> None:
        room = room_for_pins()
        for rank, reading in enumerate(sorted(self.readings, key=lambda reading: -reading.source.size)):
            reading.begin(rank < room)
        each(((reading, index) for reading in self.readings for index in range(len(reading.hashes))), self.hash)
        each(enumerate(self.pack(len(slots))), lambda job: self.send(job[0], slots[job[0]], job[1]))
        each(((reading, index) for reading in self.readings for index in reading.doubtful()), self.confirm)


def put(root: bytes, sources: Sequence[Source], slots: Sequence[str], known: Iterable[str], emit: Emit, progress: Progress) -> List[bytes]:
    """Sends files into the objects that the URLs in slots stand for, and returns the paths of those left out because they changed.

    Pieces whose hashes are known are not sent. emit gets the lines of the report, one at a time, to be written as JSON.
    progress gets each further number of bytes that is done, from any thread. The only exception is Failure.
    """
    readings = [Reading(root, source) for source in sources]
    try:
        Upload(readings, set(known), emit, progress).run(slots)
    except Exception as error:
        raise as_failure(error) from None
    finally:
        for reading in readings:
            if reading.pin is not None:
                os.close(reading.pin)
    for reading in readings:
        source, path = reading.source, base64.b64encode(reading.source.path).decode()
        if reading.changed:
            emit({"changed": path})
        else:
            emit({"file": {"path": path, "mode": source.mode & 0o777, "size": source.size, "mtime": source.mtime, "hashes": reading.hashes}})
    emit({"end": {}})
    return [reading.source.path for reading in readings if reading.changed]
