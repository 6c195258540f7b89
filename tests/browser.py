"""One Chromium for all the tests of a process."""

import pytest
from playwright.sync_api import sync_playwright

from tests.servers import find_program


@pytest.fixture(scope="session")
def browser():
    path = find_program("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def browser_page(browser):
    """A page that fails the test on a script error, a policy violation or a subresource."""
    context = browser.new_context()
    browser_page, errors = context.new_page(), []
    browser_page.on("pageerror", lambda error: errors.append(error))
    browser_page.on(
        "console",
        lambda message: "Failed to load resource" in message.text or errors.append(message.text),
    )
    browser_page.on(
        "request",
        lambda request: (
            request.is_navigation_request()
            or request.url == browser_page.url  # a refresh
            or errors.append(request.url)
        ),
    )
    yield browser_page
    context.close()
    assert not errors
