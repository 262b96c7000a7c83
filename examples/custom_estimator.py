"""An estimator of your own: a running average of batch gradients, with STORM's correction.

python examples/custom_estimator.py
thinwire run wine --estimator examples/custom_estimator.py:Storm --step 0.1 --epochs 200
"""

from dataclasses import dataclass

import thinwire as tw


@dataclass(frozen=True)
class Storm(tw.Estimator):
    """g = batch(x) + keep·(previous g − batch(previous x)). Cutkosky & Orabona 2019."""

    batch: int | str = 8  # As a field with this name, it follows --batch.
    keep: float = 0.9

    def client_state(self, plan):
        return {"g": plan.dimension, "x": plan.dimension}

    def gradient(self, state, cohort, x, round):
        batch = cohort.sample(self.batch, round)
        if round.number == 0:
            return batch.gradient(x)
        return batch.gradient(x) + self.keep * (state["g"] - batch.gradient(state["x"]))

    def commit(self, state, cohort, x, g, round):
        state["g"], state["x"] = g, x


if __name__ == "__main__":
    problem = tw.LeastSquares(tw.split(tw.load("diabetes"), 5, "sorted"))
    for estimator in ["sampled", Storm()]:
        method = tw.method(estimator=estimator, compressor="natural", batch=8)
        best = tw.sweep(problem, method, step="2^-2..2^5", rounds=2000, gap=True).best
        print(f"{best.method}: a gap of {best.gap:.3f} with the step {best.step}")
