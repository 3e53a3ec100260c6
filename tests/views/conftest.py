import pytest

from tests.views.browser import launch_browser


@pytest.fixture(scope="module")
def browser():
    """Not shared between modules, because Playwright keeps an event loop running in this thread."""
    with launch_browser() as browser:
        yield browser
