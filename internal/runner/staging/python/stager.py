"""Sends all that a command has left to its bucket, and last the manifest that says so. manifest.go reads that."""

import base64
import contextlib
import glob
import json
import os
import subprocess
import sys
import threading
import time
from typing import TYPE_CHECKING, Dict, List, Mapping, NamedTuple, Set

from direct_base import as_failure
from direct_http import probe, put_bytes
from direct_put import Source, put
from leftovers import Found, Unfit, Walk, as_text, folder_rules, is_log, open_for_writing, versions, within

if TYPE_CHECKING:
    from typing import TypedDict

    # Paths and masks are in base64.
    class Output(TypedDict):
        path: str
        pattern: str

    class Order(TypedDict):
        slots: List[str]
        manifest: str
        outputs: List[Output]
        checkpoint: str
        private: str
        not_rescued: List[str]
        rescued_files: int
        rescued_size: int
        text_masks: List[str]
        json_masks: List[str]
        status: str
        result_limit: int
        manifest_limit: int


JOB = b"jobs/run/"
DEEPEST = 90  # a version takes 100 folders
# As in tensorboard/poll.sh.
NO_EVENTS = [".*", "gpudev-runs", "site-packages", "dist-packages", "node_modules", "__pycache__", "venv"]
NO_EVENTS += ["miniconda*", "anaconda*", "miniforge*", "mambaforge", "micromamba"]


class Group(NamedTuple):
    """Files that share objects, and a report."""

    root: bytes
    sources: List[Source]

    def size(self) -> int:
        return sum(source.size for source in self.sources)


class Outputs(NamedTuple):
    files: List[Found]
    folders: List[bytes]
    missing: List[int]  # the indexes of those that match nothing


def shallow(path: bytes) -> bytes:
    if path.count(b"/") > DEEPEST:
        raise Unfit(f"a file lies over {DEEPEST} folders deep")
    return path


def source_of(path: bytes, info: os.stat_result, log: bool) -> Source:
    return Source(shallow(path), info.st_mode & 0o777, info.st_size, info.st_mtime_ns, info.st_ino, log)


def encode(path: bytes) -> str:
    return base64.b64encode(path).decode()


def copy_masked(source: bytes, target: bytes, masks: List[bytes]) -> None:
    """Overwrites each secret with asterisks, as package mask does."""
    overlap = max(map(len, masks)) - 1
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with open(source, "rb") as reader, open(target, "wb") as writer:
        info, text, masked = os.fstat(reader.fileno()), b"", bytearray()
        for offset in range(0, info.st_size, 1 << 20):
            more = reader.read(min(1 << 20, info.st_size - offset))
            text += more
            masked += more
            for mask in masks:
                at = text.find(mask)
                while at >= 0:
                    masked[at : at + len(mask)] = b"*" * len(mask)
                    at = text.find(mask, at + 1)
            done = max(len(text) - overlap, 0)
            writer.write(masked[:done])
            text, masked = text[done:], masked[done:]
        writer.write(masked)
    os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))


class Stager:
    def __init__(self, order: "Order", run_dir: bytes) -> None:
        self.order, self.run_dir = order, run_dir
        self.checkpoint = base64.b64decode(order["checkpoint"])
        self.started = os.stat(self.own(b"run/started")).st_mtime_ns

    def own(self, path: bytes) -> bytes:
        return os.path.join(self.run_dir, path)

    def beat(self, _: int = 0) -> None:
        with contextlib.suppress(OSError):
            os.close(os.open(self.own(b"run/staging-beat"), os.O_WRONLY | os.O_CREAT, 0o600))

    def beat_while_busy(self) -> None:
        """Hashing comes before any progress, and takes long for large files."""
        while True:
            before = time.process_time()
            time.sleep(10)
            if time.process_time() - before > 0.1:
                self.beat()

    def in_checkpoint(self, path: bytes) -> bool:
        return bool(self.checkpoint) and within(self.checkpoint, path)

    def find_outputs(self) -> Outputs:
        found: Dict[bytes, Found] = {}
        folders: Set[bytes] = set()
        missing, private = [], base64.b64decode(self.order["private"])
        for index, output in enumerate(self.order["outputs"]):
            walk = Walk(base64.b64decode(output["path"]), "follow", as_text(base64.b64decode(output["pattern"])), lambda path: path == private)
            found.update((file.path, file) for file in walk.found if not self.in_checkpoint(file.path))
            folders.update(shallow(folder) for folder in walk.folders if folder != b"." and not self.in_checkpoint(folder))
            if not walk.found and not walk.folders:
                missing.append(index)
        return Outputs(list(found.values()), sorted(folders), missing)

    def find_saves(self) -> List[Found]:
        if not self.checkpoint or not os.path.isdir(self.checkpoint):
            return []
        return [file._replace(path=os.path.relpath(file.path, self.checkpoint)) for file in Walk(self.checkpoint, "keep").found]

    def find_rescued(self, outputs: List[Found]) -> List[Found]:
        taken, excluded = {file.path for file in outputs}, folder_rules(self.order["not_rescued"])
        written = [
            file
            for file in Walk(b".", "skip", "", lambda path: excluded(path) or self.in_checkpoint(path)).found
            if file.info.st_ctime_ns >= self.started and file.info.st_mtime_ns >= self.started // 10**9 * 10**9 and file.path not in taken
        ]
        if len(written) > self.order["rescued_files"] or sum(file.info.st_size for file in written) > self.order["rescued_size"]:
            raise Unfit("an output is missing, and the command wrote too much else to send it all")
        return written

    def find_events(self) -> List[bytes]:
        excluded = folder_rules(NO_EVENTS)

        def prunes(path: bytes) -> bool:
            info = os.stat(path)
            is_data_set = info.st_nlink == 2 and info.st_size > 16 << 10 and info.st_mtime_ns <= self.started
            return is_data_set or excluded(path) or path.count(b"/") >= 7 or not os.access(path, os.R_OK | os.X_OK)

        return [
            file.path
            for file in Walk(b".", "skip", "", prunes).found
            if b"tfevents" in os.path.basename(file.path) and file.info.st_mtime_ns >= self.started and os.access(file.path, os.R_OK)
        ]

    def masked(self, name: bytes, root: bytes, paths: List[bytes], masks: List[str]) -> Group:
        paths = [path for path in paths if os.path.isfile(os.path.join(root, path))]
        if masks:
            copies = self.own(b"run/masked/" + name)
            for path in paths:
                copy_masked(os.path.join(root, path), os.path.join(copies, path), [base64.b64decode(mask) for mask in masks])
                self.beat()
            root = copies
        return Group(root, [source_of(path, os.stat(os.path.join(root, path)), True) for path in paths])

    def send(self, groups: Dict[str, Group]) -> Dict[str, str]:
        """Shares the slots out by size, and returns each group's report."""
        slots, reports, first = self.order["slots"], {}, 0
        spare, total = len(slots) - len(groups), max(sum(group.size() for group in groups.values()), 1)
        for name, group in groups.items():
            count = 1 + spare * group.size() // total
            reports[name] = self.send_group(group, first, count)
            first += count
        return reports

    def send_group(self, group: Group, first: int, count: int) -> str:
        lines: List[str] = []

        def emit(line: Mapping[str, object]) -> None:
            sent = line.get("object")
            if isinstance(sent, dict):
                sent["slot"] += first
            lines.append(json.dumps(line, separators=(",", ":")) + "\n")

        changed = put(group.root, group.sources, self.order["slots"][first : first + count], [], emit, self.beat)
        if changed:
            raise Unfit(f"{as_text(changed[0])} was still changing")
        return "".join(lines)

    def check_at_rest(self, outputs: Outputs, saves: List[Found]) -> None:
        """The command may have left a writer behind. A log counts as far as it had got, as for a client."""
        now = self.find_outputs()
        before, after = ([file for file in files if not is_log(file.path)] for files in (outputs.files, now.files))
        if versions(before) != versions(after) or outputs.folders != now.folders or versions(saves) != versions(self.find_saves()):
            raise Unfit("its outputs were still changing")
        writers = open_for_writing()
        for file in after:
            if (file.info.st_dev, file.info.st_ino) in writers:
                raise Unfit(f"{as_text(file.path)} was still open for writing")

    def run(self) -> None:
        order = self.order
        probe(order["slots"][0], "put")
        now, writers = int(time.time() * 10**9), open_for_writing()
        outputs, saves = self.find_outputs(), self.find_saves()
        self.beat()
        result = self.own(b"run/result")
        oversized = os.path.isfile(result) and os.path.getsize(result) > order["result_limit"]
        groups = {
            "logs": self.masked(b"logs", self.run_dir, [JOB + b"stdout", JOB + b"stderr"], order["text_masks"]),
            "order": self.masked(b"order", self.run_dir, [JOB + b"order", b"run/gpu"], []),
            "values": self.masked(b"values", self.run_dir, [b"run/metrics"] + ([] if oversized else [b"run/result"]), order["json_masks"]),
            "events": self.masked(b"events", b".", self.find_events(), order["json_masks"]),
            "outputs": Group(b".", [source_of(file.path, file.info, is_log(file.path)) for file in outputs.files]),
            "rescued": Group(b".", [source_of(file.path, file.info, True) for file in (self.find_rescued(outputs.files) if outputs.missing else [])]),
            "checkpoint": Group(self.checkpoint, [source_of(file.path, file.info, False) for file in saves if not file.link]),
        }
        threading.Thread(target=self.beat_while_busy, daemon=True).start()
        reports = self.send(groups)
        self.check_at_rest(outputs, saves)

        (exit_file,) = glob.glob(glob.escape(self.own(JOB)) + b"exit.*")
        status = subprocess.run(["sh"], input=order["status"].encode(), cwd=self.run_dir, stdout=subprocess.PIPE, check=True)
        manifest = {
            "status": status.stdout.decode(),
            "outcome": exit_file.rpartition(b"/exit.")[2].decode(),
            "log_cut": os.path.exists(self.own(JOB + b"log-cut")),
            "oversized": oversized,
            "missing": outputs.missing,
            "folders": [encode(folder) for folder in outputs.folders],
            "reports": reports,
            "now": now,
            "saves": [
                {
                    "path": encode(path),
                    "link": encode(link),
                    "modified": info.st_mtime_ns,
                    "changed": info.st_ctime_ns,
                    "inode": info.st_ino,
                    "open": (info.st_dev, info.st_ino) in writers,
                }
                for path, info, link in saves
            ],
        }
        text = json.dumps(manifest, separators=(",", ":")).encode()
        if len(text) > order["manifest_limit"]:
            raise Unfit("it left too many files")
        put_bytes(order["manifest"], text)


def reason(error: Exception) -> str:
    """Never holds a URL."""
    if isinstance(error, Unfit):
        return str(error)
    if isinstance(error, OSError) and error.errno:
        return f"{os.strerror(error.errno)}: {os.fsdecode(error.filename or '.')}"
    failure = as_failure(error)
    return f"{as_text(failure.path)}: {failure.text}" if failure.path else failure.text


def main(order: "Order") -> None:
    run_dir, status = os.fsencode(sys.argv[1]), 1
    try:
        Stager(order, run_dir).run()
        status = 0
    except Exception as error:
        with open(os.path.join(run_dir, b"run/unstaged"), "wb") as note:
            note.write(reason(error).encode("utf-8", "replace"))
    finally:
        os._exit(status)  # a thread may be stuck in the network
