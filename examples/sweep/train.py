"""Fit a line by gradient descent. Run as a script, it makes the data."""

import json
import os
import time


def run(lr: float, momentum: float) -> None:
    with open("points.json") as file:
        points = json.load(file)
    weights, velocity = [0.0, 0.0], [0.0, 0.0]
    with open(os.environ["GPUDEV_METRICS"], "a") as metrics:
        for step in range(1, 31):
            errors = [(weights[0] * x + weights[1] - y, x) for x, y in points]
            loss = sum(e * e for e, _ in errors) / len(points)
            gradient = [2 * sum(e * x for e, x in errors), 2 * sum(e for e, _ in errors)]
            velocity = [momentum * v + g / len(points) for v, g in zip(velocity, gradient)]
            weights = [w - lr * v for w, v in zip(weights, velocity)]
            # The sweep reads each line as it comes, to stop a trial that will not win.
            print(json.dumps({"step": step, "loss": loss, "slope": weights[0]}), file=metrics, flush=True)
            time.sleep(0.05)  # stands for an epoch's work


if __name__ == "__main__":
    with open("points.json", "w") as file:
        json.dump([(x / 10, 3 * x / 10 - 1) for x in range(-20, 21)], file)
