"""Trains the preset `hindsight` on five fresh seeds, and its learner without hindsight."""

from bench import timing
from plrjax import runs

VARIANTS = {"future": {"seeds": 5}, "none": {"seeds": 2, "replay": {"hindsight": "none"}}}


def main():
    timing.heading("Hindsight", "Seeds", "Success")
    for name, changes in VARIANTS.items():
        config = runs.preset("hindsight").replace(**changes)
        run = runs.train(config, f"runs/hindsight-{name}", resume=True, progress=False)
        found = [row["eval/success"] for row in run.summary["by_seed"]]
        timing.row(name, str(len(found)), ", ".join(f"{x:.3f}" for x in found))


if __name__ == "__main__":
    main()
