"""What the modules share that move files between this machine and a bucket, by presigned URLs.

They need Python 3.6 and nothing else. A URL is a secret, and the messages of
urllib may quote one, so no text of a foreign exception is ever passed on.
"""

import contextlib
import errno
import hashlib
import os
import threading
import traceback
from typing import TYPE_CHECKING, Callable, Iterable, Iterator, List, Mapping, TypeVar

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
WORKERS = 8  # each holds one piece in memory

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
