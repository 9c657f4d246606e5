import pytest

from tests.billing.conftest import books  # noqa: F401
from tests.cast import cast, market  # noqa: F401
from tests.lab import lab  # noqa: F401
from tests.web.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with pytest.MonkeyPatch.context() as patch, chromium() as started:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright keeps an event loop in this thread
        yield started
