"""The formulas, against values that were worked out independently of this code."""

from dataclasses import replace

import pytest

import thinwire as tw
from thinwire.theory import reshuffling

TEN = tw.Constants(
    clients=10,
    dimension=10,
    rows=100,
    mu=0.1,
    start_gradient=2,
    L=2,
    L_client=3,
    L_mean=3.5,
    L_rms=4,
    Lmax=6,
    start_gap=1,
    client_gap=0.2,
    row_gap=0.3,
    variance_bound=1,
)
ONE = tw.Constants(
    clients=1, dimension=10, rows=100, mu=0.1, L=2, L_client=2, L_rms=4, Lmax=6, start_gap=1
)
# This variance of a row gives batches of 5, drawn without replacement, a variance of 2.
CONVEX = replace(
    TEN, convex=True, mu_row=0.1, start_distance=1, heterogeneity=0.5, variance=10 * 99 / 95
)
WITHOUT = {"sampling": "without-replacement"}


def method(name, **options):
    compressed = name not in ("gd", "l-svrg", "saga")
    return tw.method(name, compressor="rand-k:2" if compressed else None, batch=5, **options)


def close(value):
    return pytest.approx(value, rel=1e-5)


# fmt: off
UNIFIED = [  # A1, C1, D1, rho, A2, B2, C2, step, Delta, rounds
    (ONE, "gd", {}, "nonconvex", 0, 0, 1, 1, 0, 0, 0, 0.5, 1, 1600),
    (ONE, "l-svrg", {}, "nonconvex", 0, 0, 1, 0.0205415, 0, 0.222632, 0, 0.0422363, 1, 18942),
    (ONE, "saga", WITHOUT, "pl", 0, 0, 1, 0.0190012, 0, 0.133028, 0, 0.0333288, 1, 2281),
    (TEN, "dc-gd", {}, "nonconvex", 1.2, 0.48, 0.5, 1, 0, 0, 0, 0.000347222, 1, 2304000),
    (TEN, "dc-sgd", {"schedule": "theory"}, "pl", 1.5, 0.96, 0.5, 1, 0, 0, 0, 0.03125, 1, 1920000),
    (TEN, "dc-lsvrg", {}, "pl",
     1.2, 0.48, 0.5, 0.02625, 4.16666e-08, 1.35416e-06, 1.66666e-08, 0.000104167, 1, 729688),
    (TEN, "diana-gd", {}, "nonconvex",
     0, 0, 0.5, 0.010511, 0, 0.178978, 0, 0.0525548, 1.21022, 18423),
    (replace(TEN, mu=2), "diana-gd", {}, "pl",
     0, 0, 0.5, 0.0852747, 0, 0.0294507, 0, 0.0213187, 1.00853, 179),
    (TEN, "diana-sgd", WITHOUT, "nonconvex",
     0.575758, 0.575758, 0.5, 0.0999978, 0.207275, 4.3285e-06, 0.207275, 0.000258453, 1, 3095344),
    (TEN, "diana-lsvrg", {}, "pl", 0, 0, 0.5, 0.00575034, 0, 0.241061, 0, 0.0116493, 1.03776, 6557),
    (TEN, "diana-saga", WITHOUT, "nonconvex",
     0, 0, 0.5, 0.00388611, 0, 0.29026, 0, 0.0130392, 1.035, 63501),
    (replace(TEN, weights=[0.28] + 9 * [0.08]), "diana-sgd",
     {"sampling": "importance", "schedule": "theory"}, "pl",
     0.98, 0.98, 1.4, 0.0914213, 0.132005, 0.00612765, 0.132005, 0.00972432, 1.00463, 10045956),
]
# fmt: on


@pytest.mark.parametrize("row", UNIFIED, ids=lambda row: f"{row[1]}-{row[3]}")
def test_unified_constants_steps_and_rounds(row):
    constants, name, options, mode, *terms, step, start, rounds = row
    target = 0.1 if mode == "nonconvex" else 1e-3
    found = tw.certify(constants, method(name, **options), mode=mode, target=target)
    names = ["A1", "C1", "D1", "rho", "A2", "B2", "C2", "B1", "Delta"]
    assert [found.terms[name] for name in names] == close([*terms, 1, start])
    assert found.step == close(step)
    assert found.rounds == pytest.approx(rounds, rel=1e-5, abs=2)
    assert found.bound(found.rounds) <= target


EPOCH = reshuffling.Epoch(CONVEX, B=20, omega=4, alpha=0.2)


@pytest.mark.parametrize(
    ("theorem", "step", "psi", "floor", "bound"),
    [
        (reshuffling.q_rr(EPOCH), 0.0925926, 1, 2.88066, 2.88066),
        (reshuffling.diana_rr(EPOCH), 0.0490196, 1.96117, 0.288351, 0.288351),
        (reshuffling.diana_rr(EPOCH, shuffled_once=False), 0.025, 1.25, 0.075, 0.075),
        (reshuffling.q_rr_weakly_convex_batches(EPOCH), 0.000510621, 1, 0.0476079, 0.647652),
        (
            reshuffling.diana_rr_weakly_convex_batches(EPOCH),
            *(0.000569217, 1.00032, 0.00155524, 0.567615),
        ),
    ],
)
def test_reshuffling(theorem, step, psi, floor, bound):
    proved = theorem.at(theorem.step, 0)  # L is 2, so bounds on the distance and on f are equal.
    found = [theorem.step, proved.terms["Psi0"], proved.floor, proved.after(20_000)]
    assert found == close([step, psi, floor, bound])


@pytest.mark.parametrize(
    ("name", "cohort", "expected"),
    [
        ("q-nastya", None, [0.00166667, 0.00744048, 1, 0.306548, 0.995838]),
        ("diana-nastya", None, [0.000520833, 0.00226449, 1.00004, 0.0183105, 0.911292]),
        ("q-nastya-pp", 3, [0.00166667, 0.00446429, 1, 0.471892, 1.27182]),
        ("diana-nastya-pp", 3, [0.00166667, 0.000892857, 1.00004, 0.19213, 1.1485]),
    ],
)
def test_nastya(name, cohort, expected):
    c = tw.certify(CONVEX, method(name, participation=cohort))
    assert [c.local_step, c.step, c.terms["Psi0"], c.floor, c.bound(1000)] == close(expected)


@pytest.mark.parametrize(
    ("name", "mode", "step"),
    [
        ("q-rr", None, 0.0925926),
        ("diana-rr", None, 0.0490196),
        ("qsgd", "convex", 0.178571),
        ("diana", "convex", 0.05),
        ("ef21", "nonconvex", 0.0364745),
        ("ef21-sgd", None, 0.0174033),
        ("marina", "nonconvex", 0.172570),
    ],
)
def test_largest_steps(name, mode, step):
    assert tw.certify(CONVEX, method(name), mode=mode).step == close(step)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("qsgd", "step", 0.277778),
        ("diana", "step", 0.0655263),
        ("fedcom", "local_step", 0.000595238),
        ("fedcom", "step", 200 * 0.000595238),
        ("fedpaq", "step", 0.000693469),
    ],
)
def test_rules_of_thumb(name, setting, value):
    assert tw.certify(CONVEX, method(name)).rule_of_thumb[setting] == close(value)


@pytest.mark.parametrize(
    ("name", "step", "local_step"),
    [("diana-nastya", 4.623e-4, 1.1904e-3), ("q-rr", 0.02930, None), ("diana-rr", 0.01088, None)],
)
def test_the_authors_steps_on_mushrooms(cli, public, name, step, local_step):
    setting = "--clients 20 --split sorted --l2 1.293e-4 --no-intercept --batch 10% --json"
    options = (public("mushrooms"), setting, "--compressor rand-k:2% --method", name)
    for found in (cli("theory", *options), cli("run", *options, "--step theory --rounds 1")):
        steps = found.json["step"], found.json["local_step"] or 0
        assert steps == pytest.approx((step, local_step or 0), rel=0.02)
