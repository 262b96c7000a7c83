"""A server step of your own: Polyak's heavy ball, swept over its own number.

python examples/custom_optimizer.py
thinwire sweep wine --method gd --server examples/custom_optimizer.py:HeavyBall --set.beta 0,0.9
"""

import thinwire as tw


class HeavyBall(tw.Optimizer):
    """v ← β·v − η·g, and x ← x + v. Polyak 1964."""

    def hyperparameters(self):
        return super().hyperparameters() | {"beta": 0.5}  # The step, and one more with its default.

    def server_state(self, plan):
        return {"v": plan.dimension}

    def advance(self, state, x, g, round):
        state["v"] = round.lanes.beta * state["v"] - round.step * g
        return x + state["v"]


if __name__ == "__main__":
    problem = tw.prepare("wine", split="sorted")
    method = tw.method("gd", server=HeavyBall())
    for run in tw.sweep(problem, method, step=0.5, beta=[0, 0.9], target=1e-6).runs:
        print(f"{run.options}: {run.rounds} rounds")
