"""Carries out a client's order."""

import base64
import json
import os
import select
import sys
import threading
import time
from typing import TYPE_CHECKING, Mapping

from direct_base import as_failure
from direct_get import get
from direct_http import probe
from direct_put import Source, put

if TYPE_CHECKING:
    from direct_base import Order

CLIENT_TIMEOUT = 60.0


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
