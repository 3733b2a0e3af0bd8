"""Requests to presigned URLs, and their retries."""

import base64
import contextlib
import hashlib
import http.client
import os
import random
import re
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Callable, Dict, Iterable, Iterator, List, Optional

from direct_base import Failure, Result, as_failure

SOCKET_TIMEOUT = 60.0
PROBE_TIMEOUT = 8.0
TRIES = 6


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
