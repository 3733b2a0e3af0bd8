"""Reports the checkpoint that it finds, and then saves for good in the way that $STYLE names."""

import json
import os
import random
import shutil
import time

PARTS = ("model", "optimizer", "state")
attempt = int(os.environ["GPUDEV_ATTEMPT"])
style = os.environ["STYLE"]
rng = random.Random(f"{os.environ['SEED']} {style} {attempt}")


def report(**fields: object) -> None:
    with open(os.environ["REPORTS"], "a") as reports:
        reports.write(json.dumps({"attempt": attempt, "at": time.time_ns(), **fields}) + "\n")


def found() -> dict[str, str]:
    files = {}
    for folder, _, names in os.walk("."):
        for name in names:
            with open(os.path.join(folder, name)) as file:
                files[os.path.relpath(file.name)] = file.read().replace(".", "")
    if os.path.islink("latest"):
        files["latest"] = os.readlink("latest")
    return files


def write(folder: str, step: int, pause: float, suffix: str = "") -> None:
    os.makedirs(folder, exist_ok=True)
    for part in PARTS:
        path = os.path.join(folder, part)
        with open(path + suffix, "w") as file:
            file.write(f"{step}" + "." * 50_000)
            file.flush()
            time.sleep(rng.uniform(0, pause))
            file.write("." * 50_000 + " complete")
        os.rename(path + suffix, path)
        if part != PARTS[-1]:
            time.sleep(rng.uniform(0, pause))


def save(step: int, pause: float) -> None:
    name = f"step-{step}"
    if style == "in place":
        write(".", step, pause)
    elif style == "renamed files":
        write(".", step, pause, ".tmp")
    elif style == "renamed folder":
        write("../new", step, pause)
        if os.path.exists("last"):
            os.rename("last", "../old")
        os.rename("../new", "last")
        shutil.rmtree("../old", ignore_errors=True)
    else:
        write(name, step, pause)
        if style == "pointer file":
            with open("latest", "w") as pointer:
                pointer.write(name)
        elif style == "latest link":
            os.symlink(name, "../latest")
            os.rename("../latest", "latest")
        shutil.rmtree(f"step-{step - 2}", ignore_errors=True)


os.chdir("ckpt")
report(restored=found())
period = float(os.environ["PERIOD"])
interval = period * rng.choice((0.15, 0.5, 1.3, 2.5, 3.5))
with open("train.log", "a", buffering=1) as log:
    for step in range(attempt * 1000, attempt * 1000 + 1000):
        report(began=step)
        save(step, min(interval, period) / 25)
        report(saved=step)
        log.write("saved\n")
        time.sleep(interval)
