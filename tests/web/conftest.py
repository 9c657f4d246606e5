import threading

import pytest
from django.core.handlers.wsgi import WSGIHandler

from tests.billing.conftest import books  # noqa: F401
from tests.cast import cast, market  # noqa: F401
from tests.lab import lab  # noqa: F401
from tests.web.browser import Visitor, chromium


@pytest.fixture(scope="module")
def browser():
    with pytest.MonkeyPatch.context() as patch, chromium() as started:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright keeps an event loop in this thread
        yield started


@pytest.fixture
def visit(browser, live_server, transactional_db, settings, tmp_path, monkeypatch):
    """Opens a page as one of the cast."""
    settings.HOME, visitors, turn, answer = tmp_path, [], threading.Lock(), WSGIHandler.__call__

    def one_at_a_time(*request):  # on SQLite, the server's threads share one connection
        with turn:
            return answer(*request)

    def visit(client, path, **options):
        visitors.append(visitor := Visitor(browser, live_server.url.replace("localhost", "127.0.0.1"), **options))
        name = settings.SESSION_COOKIE_NAME
        visitor.page.context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": visitor.site}])
        visitor.page.goto(path)
        return visitor.page

    monkeypatch.setattr(WSGIHandler, "__call__", one_at_a_time)
    yield visit
    for visitor in visitors:
        visitor.leave()
    with turn:
        pass
