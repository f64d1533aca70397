"""The page in headless Chromium, opened as a file. All labels here are synthetic."""

import csv
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pll_jax
from pll_jax.report.review_page import Card, embedded, review_html
from tests.helpers import blobs

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

MARKUP = '</script><img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def tab():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"),
            chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
            args=["--disable-gpu", "--disable-quic"],
        )
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def page(tab):
    """The tests share one tab, since opening it takes longer than any of them."""
    yield tab
    tab.evaluate("localStorage.clear()")
    assert not tab.page_errors()


def show(page, path, classes=("cat", "dog", "fox"), ids="abcd", **content):
    """The first two rows are audited."""
    shared = {"images": [], "texts": [], "cells": [], "guesses": [(classes[1], 0.75)]} | content
    cards = [
        Card(id=name, is_audit=at < 2, evidence="Votes: some.", **shared)
        for at, name in enumerate(ids)
    ]
    table = [["id", "label"], *([name, ""] for name in ids), ["earlier", "=kept"]]
    path.write_text(review_html("Review", classes, cards, table), encoding="utf-8")
    page.goto(path.as_uri())


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def saved(page, path):
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == "review.csv"
    download.value.save_as(path)
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def answers(page, folder):
    return [row["label"] for row in saved(page, folder / "saved.csv")]


def test_keys_and_clicks_answer_skip_and_change(page, tmp_path):
    show(page, tmp_path / "review.html", images=[embedded(Image.new("RGB", (200, 100)))])
    assert page.eval_on_selector("#row img", "image => image.naturalWidth") == 200
    press(page, "3", "ArrowRight")
    page.click("#classes [value=cat]")
    page.click("#guesses button")
    assert page.inner_text("#verdict") == "1 of 4 still to answer"
    assert answers(page, tmp_path) == ["fox", "", "cat", "dog", "'=kept"]
    page.click("#resume")
    page.keyboard.down("1")
    page.keyboard.down("1")  # Held, it must not answer the next row too.
    page.keyboard.up("1")
    press(page, "Delete")
    page.click("#back")
    press(page, "ArrowLeft")
    assert page.get_attribute("#classes [aria-pressed=true]", "value") == "fox"
    press(page, "2", "Control+3")
    assert page.inner_text("#count") == "3 of 4 answered"
    assert answers(page, tmp_path) == ["dog", "cat", "", "dog", "'=kept"]


def test_an_audited_row_is_blind_until_it_is_answered(page, tmp_path):
    def is_revealed():
        text = page.inner_text("main")
        assert ("dog · 75%" in text) == ("Votes: some" in text)
        return "75%" in text

    show(page, tmp_path / "review.html")
    assert not is_revealed()
    press(page, "1")
    assert "The model has dog" in page.inner_text("#last")
    assert not is_revealed()
    press(page, "ArrowRight")
    assert is_revealed()
    press(page, "ArrowLeft")
    assert not is_revealed()
    press(page, "ArrowLeft")
    assert is_revealed()


def test_answers_survive_a_reload_and_belong_to_their_draw(page, tmp_path):
    show(page, tmp_path / "review.html")
    press(page, "2", "1")
    page.reload()
    assert page.inner_text("#place") == "Doubtful row, 3 of 4"
    show(page, tmp_path / "review.html", ids="dcba")
    assert page.inner_text("#count") == "0 of 4 answered"
    show(page, tmp_path / "review.html")
    assert answers(page, tmp_path)[:3] == ["dog", "cat", ""]


def test_a_browser_without_storage_warns_and_still_saves(page, tmp_path):
    show(page, tmp_path / "review.html")
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    assert page.is_hidden("#unstored")
    press(page, "2")
    assert page.is_visible("#unstored")
    assert answers(page, tmp_path)[0] == "dog"


def test_a_digit_means_the_class_of_that_name(page, tmp_path):
    show(page, tmp_path / "review.html", classes=["-1", "0", "1"])
    press(page, "1", "0", "2")
    assert answers(page, tmp_path)[:3] == ["1", "0", "-1"]


def test_many_classes_are_searched_and_a_slip_makes_no_new_one(page, tmp_path):
    show(page, tmp_path / "review.html", classes=[f"Card_{at}" for at in range(77, 0, -1)])
    page.keyboard.type("card 7\n")
    page.keyboard.type("5")
    press(page, "ArrowDown", "Enter")
    page.keyboard.type("crad\n")
    assert page.inner_text("#count") == "2 of 4 answered"
    press(page, "Escape")
    page.keyboard.type("Loan")
    press(page, "Shift+Enter")
    page.keyboard.type("lo\n")
    assert answers(page, tmp_path)[:4] == ["Card_7", "Card_65", "new:Loan", "new:Loan"]


def test_text_is_never_markup(page, tmp_path):
    pairs = [(MARKUP, f"<!--<script>{MARKUP}")]
    show(page, tmp_path / "review.html", [MARKUP, "b"], [MARKUP] * 2, texts=pairs, cells=pairs)
    press(page, "1")
    assert page.inner_text("#row").count(MARKUP) == 4
    assert page.inner_text("#last").count(MARKUP) == 2
    assert not page.query_selector("img")


def test_the_saved_table_goes_through_corrections(page, tmp_path):
    data, names = blobs(40), np.array(["=1+1", "<b>", 'grüne "Meise"', "jay"])
    table = pd.DataFrame(data.features.round(2), columns=["=a", *"bcdef"]).assign(
        id=[f'@{row}, "{row}"' for row in range(40)],
        site=["=SUM(A1)", "</script>"] * 20,
        candidates=["|".join(names[row]) for row in data.candidates],
    )
    options = {"method": "plknn", "budget": 1, "folds": 2}
    pll_jax.fit_file(table, output_dir=tmp_path, **options)
    ids = pll_jax.review(tmp_path, audit=4, doubtful=2)["id"]
    page.goto((tmp_path / "review.html").as_uri())
    saved(page, path := tmp_path / "saved.csv")
    assert path.read_bytes() == (tmp_path / "review.csv").read_bytes()

    for name in names:
        page.locator("#classes button", has_text=name).click()
    page.fill("#search", "+jay, young")
    page.click("#add")
    cells = [cell for row in saved(page, path) for cell in (*row, *row.values())]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
    fit = pll_jax.fit_file(table, corrections=path, output_dir=tmp_path / "second", **options)
    labels = fit.labels.set_index("id")
    assert labels["label"][ids[:5]].tolist() == [*names, "+jay, young"]
    assert set(labels.index[labels["checked"] == "x"]) == set(ids[:5])
    assert set(labels.index[labels["audit"] == "x"]) == set(ids[:4])

    pll_jax.review(fit.folder, audit=0, doubtful=1)
    page.goto((fit.folder / "review.html").as_uri())
    press(page, "5")
    assert answers(page, tmp_path).count("new:+jay, young") == 2
