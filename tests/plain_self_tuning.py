"""The `adaptive` and `l-bfgs` server steps, with their preconditioner, in plain NumPy.

The preconditioner and the inverse Hessian are dense matrices here. See also plain.py.
"""

import numpy as np
from plain import float32
from plain_methods import KEPT, sparsify


def bfloat16(values):
    mantissa, exponent = np.frexp(float32(values))
    return np.ldexp(np.round(256 * mantissa) / 256, exponent)


def preconditioner(f):
    """P with x = P·z."""
    means = [bfloat16(a.mean(axis=0)) for a in f.features]
    sizes = [bfloat16(np.sqrt((a**2).sum(0) / np.maximum((a != 0).sum(0), 1))) for a in f.features]
    mean, size = bfloat16(f.weights @ means), np.max(sizes, axis=0)
    curvature = {"logistic": 1 / 4, "softmax": 1 / 2, "squares": 1}[f.model]
    scale = 1 / np.sqrt(np.where(size > 0, size, 1) ** 2 + 2 * f.l2 / curvature)
    length = max(np.linalg.norm(scale * mean), 0.5)
    u = scale * mean / length * np.sqrt(1 - 0.5 / length)
    one_output = np.diag(scale) @ (np.eye(len(u)) - np.outer(u, u))
    return np.kron(np.eye(f.dimension // len(u)), one_output)


class Clients:
    """DIANA in z, with Rand-k or uncompressed, and losses that travel as float32 changes."""

    def __init__(self, f, compressed):
        self.f, self.compressed, self.P = f, compressed, preconditioner(f)
        self.shifts, self.losses = np.zeros((len(f.sizes), f.dimension)), np.zeros(len(f.sizes))

    def answer(self, t, z):
        f, x, g = self.f, self.P @ z, 0
        for m, weight in enumerate(f.weights):
            change = self.P.T @ f.client_gradient(m, x) - self.shifts[m]
            sent = sparsify(change, t, m) if self.compressed else float32(change)
            g = g + weight * (self.shifts[m] + sent * (len(z) / KEPT if self.compressed else 1))
            self.shifts[m] += sent
            loss = np.mean([f.row_loss(m, j, x) for j in range(f.sizes[m])])
            self.losses[m] += float32(loss - self.losses[m])
        return g, f.weights @ self.losses


def first_step(g, loss):
    return min(0.03 * loss / np.linalg.norm(g), 1) / np.linalg.norm(g)


def adaptive(f, rounds):
    """The model, the last step and the last momentum."""
    clients = Clients(f, compressed=True)
    z, velocity, heading, best = np.zeros((4, f.dimension))
    t, cruising, losses = 0, False, []
    for number in range(rounds):
        y = float32(z)
        g, loss = clients.answer(number, y)
        step = step if number else first_step(g, loss)  # noqa: F821
        cosine = g @ heading / np.linalg.norm(g) if number else 0.2
        heading = g / np.linalg.norm(g)
        if number and loss > losses[0] * (1 + 1e-6):
            z, velocity, step, t, beta, cruising = best, 0 * z, step / 4, 1, 0, False
        else:
            rose = t > 2 and loss > losses[-1]
            cruising = cruising or rose or cosine <= 0
            step *= np.exp((0.2 if cruising else 0.5) * (cosine - 0.2))
            if rose:
                step, t, velocity = 0.8 * step, t / 2, velocity / 2
            t += 1
            beta = (t - 1) / (t + 2)
            velocity = beta * velocity + step * g
            z = z - step * g - beta * velocity
        losses.append(loss)
        best = y if loss <= min(losses) else best
    return clients.P @ z, step, beta


def l_bfgs(f, rounds, pairs=20):
    """The best point."""
    clients, history = Clients(f, compressed=False), []
    z, best, slope, least = *np.zeros((3, f.dimension)), np.inf
    for number in range(rounds):
        y = float32(z)
        g, loss = clients.answer(number, y)
        scale = scale if number else first_step(g, loss)  # noqa: F821
        move, change = y - best, g - slope
        if loss > least:
            fall, scale = -move @ slope, scale / 4
            z = best + np.clip(fall / (2 * (loss - least + fall)), 0.1, 0.5) * move
            continue
        if number and move @ change > 0:
            history, scale = [*history, (move, change)][-pairs:], move @ change / (change @ change)
        else:
            scale *= 4
        inverse = scale * np.eye(len(z))
        for s, c in history:
            left = np.eye(len(z)) - np.outer(s, c) / (s @ c)
            inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ c)
        best, slope, least, z = y, g, loss, y - inverse @ g
    return clients.P @ best
