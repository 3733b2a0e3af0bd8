"""Moves files between this machine and a bucket, by presigned URLs.

It needs Python 3.6 and nothing else. Loading it does nothing: the client calls serve,
and a program that has no client calls put. A URL is a secret, and the messages of
urllib may quote one, so no text of a foreign exception is ever passed on.
"""

import base64
import contextlib
import errno
import fcntl
import hashlib
import http.client
import json
import os
import random
import re
import resource
import select
import shutil
import stat
import sys
import threading
import time
import traceback
import urllib.error
import urllib.parse
import urllib.request
import zlib
from typing import TYPE_CHECKING, Callable, Dict, Iterable, Iterator, List, Mapping, NamedTuple, Optional, Sequence, Set, Tuple, TypeVar

if TYPE_CHECKING:
    from typing import TypedDict

    class OrderedPiece(TypedDict):
        url: int  # an index of Order.urls
        offset: int
        size: int
        hash: str

    class OrderedFile(TypedDict):
        path: str  # in base64, since it may not be UTF-8
        folder: bool
        mode: int
        size: int
        mtime: int
        inode: int
        log: bool
        pieces: List[OrderedPiece]

    class Order(TypedDict):
        verb: str
        root: str  # in base64
        probe: str
        urls: List[str]
        files: List[OrderedFile]
        mirror: bool
        known: List[str]


PIECE_SIZE = 8 << 20  # store.PieceSize
REQUEST_SIZE = 32 << 20  # what one request aims to carry
LARGEST_OBJECT = 4 << 30
WORKERS = 8  # each holds one piece in memory
TRIES = 6
SOCKET_TIMEOUT = 60.0
PROBE_TIMEOUT = 8.0
CLIENT_TIMEOUT = 60.0
SECOND = 10**9

Item = TypeVar("Item")
Result = TypeVar("Result")
Emit = Callable[[Mapping[str, object]], None]
Progress = Callable[[int], None]


class Failure(Exception):
    """An error that is safe to show. Its kind is network, refused, damaged, full, invalid, file or bug."""

    def __init__(self, kind: str, text: str, path: bytes = b"", piece: int = 0) -> None:
        super().__init__(text)
        self.kind, self.text, self.path, self.piece = kind, text, path, piece


def as_failure(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    return Failure("bug", f"{type(error).__name__} at line {frames[-1].lineno if frames else 0}")


@contextlib.contextmanager
def on_disk(path: bytes) -> Iterator[None]:
    """Tells the disk's errors from the network's, which have the same class."""
    try:
        yield
    except OSError as error:
        kind = "full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "file"
        raise Failure(kind, os.strerror(error.errno or errno.EIO), path) from None


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read_at(fd: int, offset: int, size: int) -> bytes:
    """Is short only at the end of the file."""
    data = os.pread(fd, size, offset)
    while len(data) < size:
        more = os.pread(fd, size - len(data), offset + len(data))
        if not more:
            break
        data += more
    return data


def each(items: Iterable[Item], work: Callable[[Item], None]) -> None:
    """Works in parallel, starts nothing after a failure, and raises the first one."""
    queue, lock = iter(items), threading.Lock()
    failures: List[Failure] = []

    def run() -> None:
        try:
            while not failures:
                with lock:
                    item = next(queue, None)
                if item is None:
                    return
                work(item)
        except Exception as error:
            failures.append(as_failure(error))

    threads = [threading.Thread(target=run, daemon=True) for _ in range(WORKERS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]


# Requests


def make_opener(proxies: Optional[Dict[str, str]]) -> urllib.request.OpenerDirector:
    """The opener follows no redirect, and returns a response of any status."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler(proxies))
    opener.add_handler(urllib.request.HTTPHandler())
    with contextlib.suppress(ImportError):
        import ssl

        opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))
    opener.add_handler(urllib.request.UnknownHandler())
    return opener


OPENERS: Dict[bool, urllib.request.OpenerDirector] = {}


def call(url: str, headers: Dict[str, str], body: Optional[Iterable[bytes]] = None, timeout: float = SOCKET_TIMEOUT) -> http.client.HTTPResponse:
    """Makes a GET, or with a body a PUT, and returns a response that says success."""
    local = urllib.parse.urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
    if local not in OPENERS:
        OPENERS[local] = make_opener({} if local else None)
    request = urllib.request.Request(url, body, headers, method="GET" if body is None else "PUT")
    response: http.client.HTTPResponse = OPENERS[local].open(request, timeout=timeout)
    if response.status // 100 == 2:
        return response
    with response:
        found = re.search(rb"<Code>([A-Za-z]{1,64})</Code>", response.read(4096))
    code = found.group(1).decode() if found else ""
    text = f"HTTP {response.status} {code}".strip()
    if code == "NoSuchKey" or response.status == 416:
        raise Failure("damaged", text)
    passing = (response.status >= 500 and response.status not in (501, 507)) or response.status in (408, 429)
    raise Failure("network" if passing or code in ("RequestTimeout", "BadDigest") else "refused", text)


def in_slices(data: bytes) -> Iterator[bytes]:
    """A socket's timeout is for all of one write, so a slow link needs small ones."""
    step = 256 << 10
    for start in range(0, len(data), step):
        yield data[start : start + step]


def put_body(url: str, size: int, body: Iterable[bytes], preview: Iterable[bytes], timeout: float = SOCKET_TIMEOUT) -> None:
    """preview has the same bytes as body. Where TLS does not protect them, it is read first, so that the server can check them."""
    headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
    if url.startswith("http://"):
        checksum = hashlib.md5()
        for data in preview:
            checksum.update(data)
            del data  # or two pieces would be in memory
        headers["Content-MD5"] = base64.b64encode(checksum.digest()).decode()
    with call(url, headers, body, timeout) as response:
        if not response.getheader("ETag"):  # a proxy has answered for the bucket
            raise Failure("refused", "what it sends does not arrive")


def describe(error: BaseException) -> str:
    if isinstance(error, urllib.error.URLError) and isinstance(error.reason, BaseException):
        error = error.reason
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    names = {"timeout": "no answer", "TimeoutError": "no answer", "gaierror": "its host name is unknown there"}
    return names.get(type(error).__name__, type(error).__name__)


def persist(attempt: Callable[[], Result], tries: int = TRIES) -> Result:
    """Repeats a request after a failure that may pass."""
    tried = 0
    while True:
        try:
            return attempt()
        except Failure as error:
            failure = error
        except (OSError, http.client.HTTPException, ValueError) as error:
            failure = Failure("network", describe(error))
        tried += 1
        if failure.kind != "network" or tried == tries:
            raise failure from None
        time.sleep(0.125 * 2**tried * random.uniform(1, 1.5))


def put_bytes(url: str, data: bytes) -> None:
    """Stores one small object, or raises Failure."""
    persist(lambda: put_body(url, len(data), in_slices(data), [data]))


def probe(url: str, verb: str) -> None:
    """Finds out quickly whether the bucket serves this machine. A thread does it, since looking up a name has no timeout."""
    outcome: List[Optional[Failure]] = []

    def attempt() -> None:
        if verb == "put":
            put_body(url, 1, [b"\n"], [b"\n"], PROBE_TIMEOUT)
        else:
            call(url, {"Range": "bytes=0-0"}, None, PROBE_TIMEOUT).close()

    def run() -> None:
        try:
            persist(attempt, 3)
            outcome.append(None)
        except Exception as error:
            outcome.append(as_failure(error))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(PROBE_TIMEOUT)
    failure = outcome[0] if outcome else Failure("network", "no answer")
    if failure and failure.kind != "damaged":
        raise Failure("unreachable", failure.text)


# From the bucket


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


# To the bucket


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


# With a client


class Client:
    """The other end of stdin and stdout."""

    def __init__(self) -> None:
        self.writing, self.counting = threading.Lock(), threading.Lock()
        self.done = 0

    def emit(self, line: Mapping[str, object]) -> None:
        with self.writing:
            try:
                sys.stdout.buffer.write(json.dumps(line, separators=(",", ":")).encode() + b"\n")
                sys.stdout.buffer.flush()
            except OSError:
                os._exit(1)

    def progress(self, size: int) -> None:
        with self.counting:
            self.done += size

    def report(self) -> None:
        while True:
            time.sleep(0.25)
            self.emit({"done": self.done})

    @staticmethod
    def follow() -> None:
        """Ends this process once the client has gone, or has been silent for long."""
        while select.select([0], [], [], CLIENT_TIMEOUT)[0] and os.read(0, 4096):
            pass
        os._exit(1)


def carry_out(order: "Order", client: Client) -> None:
    if order["probe"]:
        probe(order["probe"], order["verb"])
    if order["verb"] == "get":
        skipped = get(order, client.progress)
        client.emit({"end": {"skipped_files": len(skipped), "skipped_bytes": sum(target.size for target in skipped)}})
        return
    sources = [Source(base64.b64decode(f["path"]), f["mode"], f["size"], f["mtime"], f["inode"], f["log"]) for f in order["files"]]
    put(base64.b64decode(order["root"]), sources, order["urls"], order["known"], client.emit, client.progress)


def serve() -> None:
    """Carries out the order on the first line of stdin. The client then keeps writing to it, as a sign of life."""
    client = Client()
    try:
        client.emit({"ready": True})
        order: Order = json.loads(sys.stdin.buffer.readline().decode())
        threading.Thread(target=client.follow, daemon=True).start()
        threading.Thread(target=client.report, daemon=True).start()
        carry_out(order, client)
    except BaseException as error:
        failure = as_failure(error)
        client.emit({"done": client.done})
        path = base64.b64encode(failure.path).decode()
        client.emit({"failure": {"kind": failure.kind, "text": failure.text, "path": path, "piece": failure.piece}})
    with client.writing:
        os._exit(0)  # a thread may be stuck in the network
