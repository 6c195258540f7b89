"""The console's weeks, versions, alert pages and error pages, in Chromium."""

import json
import re
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from monitor.config.load import parse_config
from monitor.demo.traffic import ScheduledChange, TrafficGenerator
from monitor.domain.records import Batch
from monitor.util.times import DAY, HOUR, WEEK, format_time
from tests.console.site import SIMULATION, start_site
from tests.query.projects import MONDAY, build_batch, generate_times
from tests.server.test_endpoints import Scrape

MARKUP = "<b id=x>release</b>"
A4_CONTENT_WIDTH = 695  # CSS pixels
REFRESH_SCRIPT = "refreshPage()"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """From 2026-W10 on: more positives since W12, and a fall in recall in W16."""
    changes = ScheduledChange(17 * DAY, prevalence=2), ScheduledChange(44 * DAY, recall=-0.4)
    simulation = replace(SIMULATION, daily_volume=1_000, changes=changes)
    batches = {"fraud": TrafficGenerator(simulation).generate_until(49 * DAY).batch}
    with start_site(
        tmp_path_factory.mktemp("site"), simulation.build_config_text(), batches
    ) as site:
        site.run_text("annotate", MARKUP, "--at", format_time(MONDAY + 44 * DAY - HOUR))
        yield site


def start_site_with_columns(directory, settings, *column_sets):
    config_text = f"[models.m]\n{settings}\n"
    model = parse_config(config_text).select_model(None)
    batch = Batch.concat([build_batch(model, **columns) for columns in column_sets])
    return start_site(
        directory, config_text, {"m": Batch(batch.predictions, batch.labels.unique())}
    )


def get_tile(browser_page, title):
    """Return the texts of a tile: this week, the week before and the baseline."""
    tile = browser_page.locator(".tile", has=browser_page.get_by_role("heading", name=title))
    return tile.locator(".value, dd").all_inner_texts()


def get_baseline_days(browser_page):
    """Return the first day and the exclusive last day of the period that the page names."""
    note = browser_page.locator("#week .note").inner_text()
    days = re.search(r"from (\d+ \w+) to (\d+ \w+) 2026", note).groups()
    first, last = (datetime.strptime(f"{day} 2026 +0000", "%d %b %Y %z").date() for day in days)
    return first.isoformat(), (last + timedelta(1)).isoformat()


def test_an_earlier_week_has_its_own_baseline_and_alerts(browser_page, site):
    site.open_status(browser_page, "model_degraded")
    assert site.open_page(browser_page, "/?model=fraud&week=2026-W16").heading == "Retrain"
    page = site.open_page(browser_page, "/?model=fraud&week=2026-W13")
    assert (page.heading, page.tone) == ("Leave it", "warning")
    assert "class mix has shifted" in page.text and "Recall fell" not in page.text
    assert get_baseline_days(browser_page)[1] <= "2026-03-19"
    assert 13 < float(get_tile(browser_page, "Prevalence")[2].strip("%")) < 17
    assert "Model degraded" in browser_page.locator("#now").inner_text()
    assert site.open_page(browser_page, "/?model=fraud&week=2026-W15").tone == "good"
    assert site.open_page(browser_page, "/?model=fraud&week=2026-W11").heading == "No verdict yet"


@pytest.mark.parametrize("query", ["", "&week=2026-W13"])
def test_the_baseline_figures_are_those_of_the_named_period(browser_page, site, query):
    site.open_page(browser_page, f"/?model=fraud{query}")
    start, end = get_baseline_days(browser_page)
    (row,) = site.run_json("matrix", "--from", start, "--to", end)
    for name in ("precision", "recall", "prevalence"):
        assert get_tile(browser_page, name)[2] == f"{row['estimate'][name]:.1%}"


@pytest.mark.parametrize("promotion_hour", [60, 71.5])
def test_a_shadow_that_is_promoted_in_mid_week_counts_no_item_twice(
    browser_page, tmp_path, promotion_hour
):
    times = np.sort(generate_times(2_800, 14))
    actual = np.arange(len(times)) % 4 == 0
    frame = pl.DataFrame({"id": range(len(times)), "at": times, "actual": actual.astype(int)})
    frame = frame.with_columns(predicted=pl.col("actual") * (pl.col("id") % 3 > 0))
    champion = frame.filter(pl.col("at") < MONDAY + WEEK + promotion_hour * HOUR)
    challenger = frame.filter(pl.col("at") >= MONDAY + 3 * DAY)
    column_sets = champion.to_dict() | {"version": "v1"}, challenger.to_dict() | {"version": "v2"}
    item_count = int((times >= MONDAY + WEEK).sum())
    with start_site_with_columns(tmp_path, "", *column_sets) as site:
        page = site.open_page(browser_page, "/?model=m&week=2026-W11")
        counts = get_tile(browser_page, "Predictions")[:2]
        assert counts == [f"{item_count:,}", f"{len(times) - item_count:,}"]
        assert "due to traffic" not in page.text
        assert site.run_json("matrix")[0]["predictions"] == len(times)
        by_version = site.run_json("matrix", "--split", "version")
        assert [row["predictions"] for row in by_version] == [champion.height, challenger.height]
        assert Scrape(site)("predictions", version="all", span="28d", ending="now") == len(times)
        browser_page.get_by_role("link", name="v1", exact=True).click()
        assert browser_page.url.endswith("?model=m&week=2026-W11&version=v1")
        champion_count = champion.height - (len(times) - item_count)
        assert get_tile(browser_page, "Predictions")[0] == f"{champion_count:,}"


def test_a_settled_week_with_few_positives_is_too_little_to_tell(browser_page, tmp_path):
    times = np.sort(generate_times(2_100, 35))
    actual = np.arange(len(times)) % 40 == 0
    is_false_alarm = (np.arange(len(times)) % 25 == 1) & (times > MONDAY + 23 * DAY)
    columns = {"at": times, "actual": actual.astype(int), "predicted": actual | is_false_alarm}
    with start_site_with_columns(tmp_path, 'horizon = "1d"', columns) as site:
        for week in ("2026-W12", "2026-W13"):
            page = site.open_page(browser_page, f"/?model=m&week={week}")
            assert "Settled" in browser_page.locator("#week .note").inner_text()
            assert page.tone != "good" and "wait" not in page.text.lower()
        assert (
            site.open_page(browser_page, "/?model=m&week=2026-W12").heading == "Too little to tell"
        )


def test_long_class_names_print_whole(browser_page, tmp_path):
    names = [f"suspected_account_abuse_{index}" for index in range(4)]
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(0, 4, 400) for name in ("predicted", "actual")}
    columns["at"] = generate_times(400, 7)
    with start_site_with_columns(tmp_path, f"classes = {json.dumps(names)}", columns) as site:
        site.open_page(browser_page, "/?model=m&week=2026-W10")
        browser_page.emulate_media(media="print", color_scheme="dark")
        browser_page.set_viewport_size({"width": A4_CONTENT_WIDTH, "height": 1_000})
        assert browser_page.evaluate("document.documentElement.scrollWidth") <= A4_CONTENT_WIDTH
        assert browser_page.evaluate("getComputedStyle(document.body).backgroundColor") == (
            "rgb(255, 255, 255)"
        )
        headers = browser_page.locator(
            ".matrix th[scope=col]:visible, .matrix th[scope=row]:visible"
        )
        assert headers.all_inner_texts() == names * 8
        clipped_cells = browser_page.locator("th:visible, td:visible").evaluate_all(
            "cells => cells.filter(cell => cell.scrollWidth > cell.clientWidth + 1)"
            ".map(cell => cell.textContent)"
        )
        assert clipped_cells == []


def test_served_pages_have_no_ids_and_no_rare_segment_values(tmp_path):
    index = np.arange(600)
    columns = {
        "id": [f"item-{number}" for number in index],
        "at": np.sort(generate_times(600, 21)),
        "predicted": index % 3 == 0,
        "actual": index % 2,
        "weight": 50.0,
        "segment_0": np.where((index < 100) | (index % 25 == 0), "rare@example.com", "usual"),
    }
    with start_site_with_columns(tmp_path, 'segments = ["shop"]', columns) as site:
        review = site.render_page("--week", "2026-W12")
        assert "rare@example.com" in review and "item-" in review
        for query in ("", "&week=2026-W12", "&format=json"):
            text = site.fetch(f"/?model=m{query}").text
            assert "rare@example.com" not in text and not re.search(r"item-\d", text)
        assert "usual" in site.fetch("/?model=m&week=2026-W12").text


def test_an_alert_has_a_page_that_rules_and_the_status_link_to(browser_page, site):
    (alert,) = site.run_json("alerts", "--open", "--kind", "model_degraded")
    site.open_page(browser_page, "/")
    browser_page.get_by_role("link", name="Evidence and steps").click()
    assert browser_page.url.endswith(f"/alert?model=fraud&id={alert['id']}")
    assert alert["summary"] in browser_page.locator("#conclusion").inner_text()
    assert "roll it back" in browser_page.locator("#steps").inner_text()
    assert browser_page.locator("#onset figure h3").inner_text() == "Recall"
    assert f"{alert['figures']['recall']['after']:.1%}" in browser_page.inner_text(
        "#evidence table"
    )
    assert MARKUP in browser_page.inner_text("#annotations")
    assert browser_page.locator("#x").count() == 0
    assert browser_page.locator("#onset .stroke.annotation").count() == 1
    record = site.fetch("/alert?model=fraud&kind=model_degraded&format=json").json()
    assert alert.items() <= record.items() and record["runbook"]["steps"] and record["trend"]
    for other in site.run_json("alerts"):
        assert site.fetch(f"/alert?model=fraud&id={other['id']}").status_code == 200


def test_a_chart_gives_exact_values_on_hover_and_by_keyboard(browser_page, site):
    site.open_page(browser_page, "/?model=fraud&week=2026-W15")
    chart = browser_page.get_by_role("img", name="Recall", exact=True)
    days = site.run_json("matrix", "--from", "2026-04-11", "--to", "2026-04-13", "--by", "day")
    shown_texts = chart.locator(".readings text:visible")
    assert shown_texts.count() == 0
    chart.locator(".readings rect").last.hover()
    assert shown_texts.text_content().startswith(f"12 Apr: {days[1]['recall']:.1%} (")
    browser_page.mouse.move(0, 0)
    chart.focus()
    for key in ("End", "ArrowLeft"):
        browser_page.keyboard.press(key)
    assert shown_texts.text_content().startswith(f"11 Apr: {days[0]['recall']:.1%} (")


def test_json_has_the_records_of_the_commands(site):
    record = site.fetch("/?model=fraud&week=2026-W15&format=json").json()
    assert [record["period"]] == site.run_json(
        "matrix", "--from", "2026-04-06", "--to", "2026-04-13"
    )
    assert (record["state"], record["conclusion"]["decision"]) == ("model_degraded", "Leave it")


@pytest.mark.parametrize("path", ["/fleet", "/", "/alert?model=fraud&kind=model_degraded"])
def test_pages_fit_a_phone_and_follow_dark_mode(browser_page, site, path):
    browser_page.set_viewport_size({"width": 390, "height": 800})
    browser_page.emulate_media(color_scheme="dark")
    browser_page.goto(site.endpoints.url + path)
    assert browser_page.evaluate("document.documentElement.scrollWidth") <= 390
    color = browser_page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", color))) < 50


def test_a_refresh_keeps_the_position_and_a_failed_one_says_so(browser_page, site):
    site.open_page(browser_page, "/")
    browser_page.get_by_text("More weeks").click()
    browser_page.get_by_label("Predicted as rows").check()
    browser_page.evaluate("document.querySelector('main').isOld = true")
    scroll_top = browser_page.evaluate("scrollY")
    browser_page.evaluate(REFRESH_SCRIPT)
    assert not browser_page.evaluate("document.querySelector('main').isOld")
    assert browser_page.evaluate("scrollY") == scroll_top > 0
    assert browser_page.evaluate("document.activeElement.id") == "flip"
    assert browser_page.is_checked("#flip") and browser_page.locator("details[open]").count() == 1
    browser_page.context.set_offline(True)
    browser_page.evaluate(REFRESH_SCRIPT)
    assert "The monitor does not answer" in browser_page.get_by_role("alert").inner_text()


@pytest.mark.parametrize(
    ("path", "expected_text"),
    [
        ("/?model=<b id=x>", "No model is named '<b id=x>'"),
        ("/?model=fraud&week=1999-W01", "There are no predictions in 1999-W01"),
        ("/?model=fraud&week=soon", "is not a week"),
        ("/?model=fraud&version=v9", "has no version 'v9'"),
        ("/alert?model=fraud&id=0", "no such alert"),
        ("/else/where?", "no such page"),
    ],
)
def test_an_unknown_address_has_a_page_with_a_way_back(browser_page, site, path, expected_text):
    assert browser_page.goto(site.endpoints.url + path).status == 404
    assert expected_text in browser_page.inner_text("#error")
    browser_page.get_by_role("link", name="All models").click()
    assert browser_page.locator("#models > li").count() == 1
    response = site.fetch(f"{path}&format=json")
    assert response.status_code == 404 and response.json()["error"]


def test_a_page_that_fails_to_render_still_shows_the_state(browser_page, site, monkeypatch):
    monkeypatch.setattr("monitor.report.render.render_html", lambda _: 1 / 0)
    assert browser_page.goto(f"{site.endpoints.url}/?model=fraud&week=2026-W14").status == 500
    assert "Model degraded" in browser_page.inner_text("#now")
