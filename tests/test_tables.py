"""Tables as people save them, and the models that come out."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

import thinwire as tw
from thinwire.data.scaling import Moments
from thinwire.results.storage import as_csv

CLEAN = """\
name,site,dose,weight,smoker,ill
Ada,north,1.5,1200.5,yes,no
Bo,north,2.5,,no,no
Cy,north,-0.25,900,,yes
Di,south,4,1500,yes,yes
Ed,south,3,1100.25,no,no
Flo,south,0.125,1000,yes,yes
"""
OPTIONS = {"label": "ill", "split": "column:site"}


def prepared(tmp_path, text, name="t.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tw.prepare(tmp_path / name, **OPTIONS | options)


def test_a_table_worked_by_hand(tmp_path):
    problem = prepared(tmp_path, CLEAN, scale=False)
    assert problem.schema.feature_names == [
        "dose",
        "weight",
        "smoker=(empty)",
        "smoker=no",
        "smoker=yes",
    ]
    assert_allclose(
        problem.data.features[1:3], [[2.5, 1140.15, 0, 1, 0, 1], [-0.25, 900, 1, 0, 0, 1]]
    )
    assert (problem.client_names, problem.classes.tolist()) == (["north", "south"], ["no", "yes"])
    assert problem.notes[:2] == [
        "left out 'name', which is nearly unique per row",
        "filled 1 empty number with the column's mean",
    ]
    scaled = prepared(tmp_path, CLEAN).data.features[:, :2]
    assert_allclose([scaled.mean(axis=0), scaled.std(axis=0)], [[0, 0], [1, 1]], atol=1e-12)


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons and decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1200,5", "1.200,5").replace("1500", "1.500"),
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"').replace("1500", '"1,500"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "a title": "Who is ill, by site\nill\n\n" + CLEAN,
    "stray spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("site", "Site").replace("ill", "ILL"),
    "tabs": CLEAN.replace(",", "\t"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "words for nothing": CLEAN.replace(",,", ",N/A,"),
    "a true minus": CLEAN.replace("-", "−"),
    "an unnamed index": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    "a row with no label": CLEAN + "Gus,north,9,9,no,\n",
}


@pytest.mark.parametrize("how", [*SAVED, "t.csv.gz", "t.parquet", "DataFrame"])
def test_a_file_as_it_is_saved_gives_the_clean_result(tmp_path, how):
    frame = pd.read_csv(io.StringIO(CLEAN))
    if how == "DataFrame":
        found = tw.prepare(frame.convert_dtypes().astype({"site": "category"}), **OPTIONS)
    elif how in SAVED:
        found = prepared(tmp_path, SAVED[how])
    else:
        data = frame.to_parquet() if "parquet" in how else gzip.compress(CLEAN.encode())
        found = prepared(tmp_path, data, how)
    clean = prepared(tmp_path, CLEAN)
    assert_array_equal(found.data.features, clean.data.features)
    assert_array_equal(found.data.labels, clean.data.labels)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("900", "about 900"), "line 4, column 'weight': 'about 900' is not a plain"),
        (CLEAN.replace(",900,", ",inf,"), "line 4, column 'weight'"),
        ("site,cost,ill\na,$5,no\na,$7,yes\n", "line 2, column 'cost'"),
        ("site;n;ill\na;1,234;no\na;5;yes\n", "thousands or decimals. Give `decimal`"),
        ("site;n;ill\na;1.234;no\na;5;yes\n", "thousands or decimals"),
        (CLEAN[:-9], "line 7 has 4 cells"),
        (CLEAN.replace("Bo", '"Bo'), "line 3 has 1 cells"),
        (CLEAN.replace("no,no\nCy", 'no,"no\nCy'), "line 3 opens a quote"),
        (CLEAN.replace("dose", "Weight"), "2 columns are named 'weight'"),
        (CLEAN.replace("ill", "illl"), "Did you mean 'illl'"),
        (CLEAN.replace("Di,south", "Di,"), "line 5, column 'site'"),
        (CLEAN.replace("Ada", "Åda").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "empty"),
    ],
)
def test_an_ambiguous_or_damaged_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(tw.InputError, match=f"t.csv: .*{cause}"):
        prepared(tmp_path, text)


def test_doubts_can_be_settled(tmp_path):
    text = "site;n;code;ill\n" + "a;1,250;7;no\na;5;7+;yes\n" * 2
    problem = prepared(tmp_path, text, decimal=",", category="code", scale=False)
    assert problem.data.features[:2].tolist() == [[1.25, 1, 0, 1], [5, 0, 1, 1]]


@given(st.lists(st.lists(st.floats(-1e9, 1e9) | st.just(np.nan), min_size=1), min_size=1))
def test_merged_moments_are_those_of_the_pooled_rows(parts):
    pooled = np.array([1.0, *(value for part in parts for value in part)])
    merged = Moments.merge([Moments.of(np.array(part)[:, None]) for part in [[1.0], *parts]])
    expected = [np.isfinite(pooled).sum(), np.nanmean(pooled), np.nanstd(pooled)]
    assert_allclose(np.ravel(merged), expected, rtol=1e-9, atol=1e-6)


def houses(rows=300, towns=3):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"area": rng.uniform(30, 300, rows), "town": rng.integers(towns, size=rows)}
    )
    price = 0.02 * frame.area + frame.town % 2 + rng.normal(0, 0.01, rows)
    return frame.assign(price=price, town="t" + frame.town.astype(str))


@pytest.mark.parametrize("towns", [3, 300], ids=["dense", "sparse"])
def test_coefficients_are_in_the_users_own_units(towns):
    frame = houses(3000, towns)
    model = tw.run(tw.prepare(frame, label="price", l2=1e-9)).model
    own = model.coefficients["price"]
    peer = linear_model.LinearRegression().fit(
        pd.get_dummies(frame.drop(columns="price")), frame.price
    )
    assert own["area"] == pytest.approx(peer.coef_[0], rel=1e-3)
    new = pd.DataFrame({"TOWN": ["t1", "T1", "unheard of"], "Area": [100, 100, None], "extra": 1})
    known = own["(intercept)"] + 100 * own["area"] + own["town=t1"]
    assert_allclose(
        model.predict(new), [known, known, own["(intercept)"] + frame.area.mean() * own["area"]]
    )


def test_held_out_rows_have_no_say_in_the_preprocessing():
    frame = houses()
    test = frame.assign(area=1e6, town="elsewhere")
    with_test, without = (tw.prepare(frame, label="price", test=own) for own in (test, None))
    assert with_test.schema.to_json() == without.schema.to_json()


def test_with_a_file_a_site_rare_categories_stay_unnamed():
    sites = [houses(60), houses(60).assign(town=["secret"] * 4 + ["t0"] * 56)]
    assert tw.prepare(sites, label="price").schema.columns[1].categories == ["t0", "t1", "t2"]
    with pytest.raises(tw.InputError, match="numbers at some clients and text at others"):
        tw.prepare([sites[0], sites[1].assign(town=1)], label="price")


def test_the_heart_table_trains_and_then_scores_new_patients(cli, public, tmp_path):
    table, out = public("heart_disease_uci.csv"), tmp_path / "heart"
    options = "--label HeartDisease --drop id --split column:dataset --holdout 20% --out"
    summary = cli("run", table, options, out).out
    assert all(text in summary for text in ["736 rows on 4 clients", "softmax", "Switzerland: "])
    frame = pd.read_csv(table)
    frame.drop(columns=["HeartDisease", "dataset"]).iloc[:, ::-1].to_csv(
        new := tmp_path / "new.csv", index=False
    )
    found = pd.read_csv(io.StringIO(cli("predict --probabilities", out, new).out))
    result = tw.open_run(out)
    hits = (found.HeartDisease == frame.HeartDisease).sum()
    assert hits == round(736 * result.train_accuracy + 184 * result.test_accuracy)
    assert sum(s["test_rows"] * s["test_accuracy"] for s in result.sites.values()) == pytest.approx(
        184 * result.test_accuracy
    )
    assert_allclose(found.iloc[:, 1:].sum(axis=1), 1)
    frame.drop(columns="chol").to_csv(new, index=False)
    assert "Unknown column 'chol'" in cli("predict", out, new).err


def test_boolean_labels_and_formulas_stay_what_they_are(cli, tmp_path):
    (table := tmp_path / "t.csv").write_text("x,y\n" + "1,TRUE\n-1,false\n" * 3)
    cli("run", table, "--label y --clients 2 --out", tmp_path / "run")
    assert cli("predict", tmp_path / "run", table).out == "y\n" + "True\nFalse\n" * 3
    assert (
        as_csv([["=1+1", "@x", "-cmd|'a'", "-1.5e-07", "+ve"]])
        == "'=1+1,'@x,'-cmd|'a',-1.5e-07,+ve\n"
    )


@pytest.mark.parametrize("test", ["4 1:1\n", "4 1:1 9:7\n4 1:2\n"], ids=["narrower", "wider"])
def test_libsvm_rows_keep_their_indices_in_any_file(cli, tmp_path, test):
    (training := tmp_path / "train").write_text("2 0:1 2:1\n4 1:1 2:1\n" * 3)
    (held := tmp_path / "test").write_text(test)
    found = cli("run", training, "--clients 2 --json --test", held, "--out", tmp_path / "run").json
    assert found["test_accuracy"] == 1
    assert cli("predict", tmp_path / "run", held).out.split() == [
        "prediction",
        *"4" * test.count("\n"),
    ]


@pytest.mark.parametrize(
    "cells", [["37°C", "38°C", "39°C"], ["1", "2", "3", "4", *["unknown"] * 6]]
)
def test_numbers_with_units_or_excuses_never_become_categories(cells):
    with pytest.raises(tw.InputError, match="not a plain number"):
        tw.prepare(pd.DataFrame({"a": cells * 4, "y": [0, 1] * 2 * len(cells)}), label="y")


def test_a_missing_or_misspelt_label_is_no_class():
    frame = pd.DataFrame({0: np.arange(24), 1: ["yes", "no", "NA", "?"] * 6})
    assert tw.prepare(frame, label=1).classes.tolist() == ["no", "yes"]
    with pytest.raises(tw.InputError, match="'Yes' is 'yes' elsewhere"):
        tw.prepare(frame.assign(y=["Yes"] + ["yes", "no"] * 11 + ["no"]), label="y", drop=1)


def test_a_target_far_from_zero_is_fitted_and_predicted_where_it_lies():
    frame = houses().assign(price=lambda own: own.price + 2000)
    result = tw.run(tw.prepare(frame, label="price", holdout="20%"))
    assert result.test_r2 > 0.999
    assert_allclose(result.model.predict(frame), frame.price, atol=0.1)


def test_a_model_trained_on_decimal_commas_doubts_a_point_and_gives_back_booleans():
    frame = pd.DataFrame({"a": ["1.001,5", "5.001"] * 6, "y": [False, True] * 6})
    model = tw.run(tw.prepare(frame, label="y")).model
    assert (model.predict(frame) == frame.y).all()
    with pytest.raises(tw.InputError, match="thousands or decimals"):
        model.predict(frame[1:2])
