"""An exchange rule of your own: classic error feedback, which sends later what it left out.

python examples/custom_exchange.py
thinwire run wine --exchange examples/custom_exchange.py:ErrorFeedback --compressor top-k:10%
"""

import thinwire as tw


class ErrorFeedback(tw.Exchange):
    """e_m = C(g_m + error_m), and error_m keeps the rest. Seide et al. 2014."""

    needs_unbiased = False

    def client_state(self, plan):
        return {"error": plan.dimension}

    def propose(self, state, g, round):
        round.notes["wanted"] = g + state["error"]  # Proposing must not change the state.
        return self.compress(round.notes["wanted"], round)

    def commit(self, state, sent, round):
        state["error"] = round.notes["wanted"] - sent.decode()

    def aggregate(self, state, mean, round):
        return mean


if __name__ == "__main__":
    problem = tw.LeastSquares(tw.split(tw.load("diabetes"), 5, "sorted"))
    for exchange in [ErrorFeedback(), "ef21"]:
        method = tw.method(exchange=exchange, compressor="top-k:2")
        best = tw.sweep(problem, method, step="2^-2..2^6", rounds=500, gap=True).best
        print(f"{best.method}: a gap of {best.gap:.1e} with the step {best.step}")
