"""Ends an OSDC reservation from inside its pod, with the pods' role.

Arguments: the command, the reservation, its user, the region, the run folder, "disk" or "",
the epoch second at which the spend limit is reached (0: no limit), and the longest pause.

check: fails, saying why, if the other two could not work.
end: stops the work and cancels.
round: is end once the server's deadline has passed. It prints the seconds until the next round.

It needs no package, and reads none of the user's profiles: those come with the disk.
"""

import calendar
import contextlib
import fcntl
import hashlib
import hmac
import json
import os
import re
import signal
import subprocess
import sys
import time
from email.utils import parsedate
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

PREFIX = "pytorch-gpu-dev-"
# A live client goes first, so that its commands end with the reason.
SLACK = 3
STOP_GRACE = 5
# All this fits into the two minutes by which the server's expiry is late.
LONGEST_SYNC = 40

command, reservation, user, region, folder, disk, paid_until, longest_pause = sys.argv[1:]


def read(path):
    with open(path, "rb") as file:
        return file.read().decode(errors="replace")


def read_settings():
    """The server writes them at each boot. A copy outlives a cleared home folder."""
    kept = os.path.join(folder, "aws")
    with contextlib.suppress(OSError, ValueError):
        return json.loads(read(kept))
    settings = dict(re.findall(r'^export (AWS_\w+)="(.+)"$', read(os.path.expanduser("~/.bashrc_ext")), re.M))
    if "AWS_ROLE_ARN" not in settings or "AWS_WEB_IDENTITY_TOKEN_FILE" not in settings:
        sys.exit("the pod has no AWS role")
    with contextlib.suppress(OSError), open(kept, "w") as file:
        json.dump(settings, file)
    return settings


def endpoint(service):
    return settings.get("AWS_ENDPOINT_URL", f"https://{service}.{region}.amazonaws.com").rstrip("/") + "/"


def post(service, body, headers):
    """Returns the reply, and the time by AWS's clock."""
    try:
        with build_opener(ProxyHandler({})).open(Request(endpoint(service), body, headers), timeout=10) as reply:
            return reply.read().decode(), calendar.timegm(parsedate(reply.headers["Date"]))
    except HTTPError as error:
        code = re.search(r"(?:<Code>|#)(\w+)", error.read().decode(errors="replace"))
        sys.exit(f"{service} answered {code[1] if code else error.code}")
    except (OSError, HTTPException) as error:
        sys.exit(f"{service}: {error}")


def assume_role():
    """Returns the keys, and how far AWS's clock is ahead."""
    form = {
        "Action": "AssumeRoleWithWebIdentity",
        "Version": "2011-06-15",
        "RoleArn": settings["AWS_ROLE_ARN"],
        "RoleSessionName": "gpudev",
        "WebIdentityToken": read(settings["AWS_WEB_IDENTITY_TOKEN_FILE"]).strip(),
    }
    reply, now = post("sts", urlencode(form).encode(), {})
    return dict(re.findall(r"<(\w+)>([^<]+)</", reply)), now - time.time()


def call(service, target, request):
    """Makes one call, signed with Signature Version 4."""
    body = json.dumps(request).encode()
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() + skew))
    headers = {
        "content-type": "application/x-amz-json-1.0",
        "host": urlsplit(endpoint(service)).netloc,
        "x-amz-date": stamp,
        "x-amz-security-token": keys["SessionToken"],
        "x-amz-target": target,
    }
    names, scope = ";".join(sorted(headers)), f"{stamp[:8]}/{region}/{service}/aws4_request"
    lines = [f"{name}:{value}" for name, value in sorted(headers.items())]
    canonical = "\n".join(["POST", "/", "", *lines, "", names, hashlib.sha256(body).hexdigest()])
    signed = "\n".join(["AWS4-HMAC-SHA256", stamp, scope, hashlib.sha256(canonical.encode()).hexdigest()])
    key = ("AWS4" + keys["SecretAccessKey"]).encode()
    for part in [*scope.split("/"), signed]:
        key = hmac.new(key, part.encode(), "sha256").digest()
    headers["authorization"] = f"AWS4-HMAC-SHA256 Credential={keys['AccessKeyId']}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    reply, now = post(service, body, headers)
    return json.loads(reply), now


def seconds_left():
    """Asks the server each time, since anybody may have extended the reservation."""
    request = {"TableName": PREFIX + "reservations", "Key": {"reservation_id": {"S": reservation}}, "ConsistentRead": True}
    reply, now = call("dynamodb", "DynamoDB_20120810.GetItem", request)
    if "launched_at" not in reply.get("Item", {}):
        sys.exit("the server shows no such running reservation")
    deadline = calendar.timegm(time.strptime(reply["Item"]["expires_at"]["S"][:19], "%Y-%m-%dT%H:%M:%S"))
    if int(paid_until):
        deadline = min(deadline, int(paid_until))
    return deadline + SLACK - now


def find_queue():
    return call("sqs", "AmazonSQS.GetQueueUrl", {"QueueName": PREFIX + "reservation-queue"})[0]["QueueUrl"]


def work():
    """The user's processes, without sshd and the sessions of gpudev's own guards, such as this one."""
    sessions, guards = {}, set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            name, _, rest = read(f"/proc/{pid}/stat").rpartition(")")
            state, _, _, session = rest.split()[:4]
            if "gpudev-watch" in read(f"/proc/{pid}/cmdline"):
                guards.add(session)
            elif pid > 1 and state != "Z" and "(sshd" not in name:
                os.kill(pid, 0)
                sessions[pid] = session
    return {pid for pid, session in sessions.items() if session not in guards}


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def stop_work():
    """The server's snapshot neither stops nor flushes anything."""
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)  # a second TERM could cut a save short
    told, until = work(), time.monotonic() + STOP_GRACE
    send(told, signal.SIGTERM)
    while told & work() and time.monotonic() < until:
        time.sleep(0.1)
    send(work(), signal.SIGKILL)
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        subprocess.Popen(["sync"], stdout=subprocess.DEVNULL).wait(LONGEST_SYNC)


def end(still_due):
    queue = find_queue()  # first, so that no work is stopped on a pod that cannot end
    if disk:
        stop_work()
    if still_due():
        message = {"type": "cancellation", "reservation_id": reservation, "user_id": user}
        call("sqs", "AmazonSQS.SendMessage", {"QueueUrl": queue, "MessageBody": json.dumps(message)})


try:
    settings = read_settings()
    keys, skew = assume_role()
except OSError as error:
    sys.exit(str(error))
if command == "check":
    seconds_left()
    find_queue()
elif command == "end":
    end(lambda: True)
else:
    left = seconds_left()
    if left <= 0:
        end(lambda: seconds_left() <= 0)
    print(min(left if left > 0 else 5, int(longest_pause)))
