"""The page in Chromium."""

import json

import numpy as np

from tests.query.projects import Project, generate_times

MARKUP = "<b id=x>&amp;</b> *_[a](b)"
MAX_LINE_WIDTHS_SCRIPT = """[...document.querySelectorAll('svg')].map(chart => Math.max(
    ...[...chart.querySelectorAll('.stroke path')].map(line => line.getBoundingClientRect().width)
))"""


def test_page_renders_on_desktop_phone_and_paper(browser_page, degraded_project):
    degraded_project.render_page()
    browser_page.context.set_offline(True)
    browser_page.goto((degraded_project.directory / "review.html").as_uri())
    for width in (1280, 360):
        browser_page.set_viewport_size({"width": width, "height": 800})
        assert browser_page.evaluate("document.documentElement.scrollWidth") <= width
        line_widths = browser_page.evaluate(MAX_LINE_WIDTHS_SCRIPT)
        assert len(line_widths) >= 12
        assert min(line_widths) > 100
    first_axis = browser_page.locator(".matrix th.down:visible").first
    assert first_axis.inner_text() == "actual"
    browser_page.get_by_label("Predicted as rows").check()
    assert first_axis.inner_text() == "predicted"
    assert 2 <= browser_page.pdf(format="A4").count(b"/Type /Page\n") <= 9


def test_markup_in_user_text_is_escaped(browser_page, tmp_path):
    rng = np.random.default_rng(0)
    project = Project.from_columns(
        tmp_path,
        f'classes = ["a", "b", {json.dumps(MARKUP)}]\nsegments = ["shop"]',
        id=[f"{MARKUP}{index}" for index in range(300)],
        at=generate_times(300, 14),
        predicted=rng.integers(0, 3, 300),
        actual=rng.integers(0, 3, 300),
        segment_0=MARKUP,
    )
    browser_page.set_content(project.render_page())
    assert browser_page.locator("#x").count() == 0
    for section in ("trends", "matrix", "segments", "mistakes"):
        assert MARKUP in browser_page.locator(f"#{section}").inner_text()
