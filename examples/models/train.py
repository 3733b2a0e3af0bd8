"""Fit a line by gradient descent, and save it in the folder "out"."""

import json
import os


def run(steps: int) -> dict[str, float]:
    points = [(x / 10, 3 * x / 10 - 1) for x in range(-20, 21)]
    slope, offset, loss = 0.0, 0.0, 0.0
    for _ in range(steps):
        errors = [(slope * x + offset - y, x) for x, y in points]
        loss = sum(e * e for e, _ in errors) / len(points)
        slope -= 0.1 * sum(e * x for e, x in errors) / len(points)
        offset -= 0.1 * sum(e for e, _ in errors) / len(points)
    os.makedirs("out", exist_ok=True)
    with open("out/weights.json", "w") as file:
        json.dump({"slope": slope, "offset": offset}, file)
    return {"loss": loss}
