"""Score the line in the folder "model" on points that it was not trained on."""

import json


def run() -> dict[str, float]:
    with open("model/weights.json") as file:
        weights = json.load(file)
    errors = [weights["slope"] * x + weights["offset"] - (3 * x - 1) for x in range(3, 8)]
    return {"error": sum(abs(e) for e in errors) / len(errors)}
