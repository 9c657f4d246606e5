"""Reloads and old forms on the pages for people, teams and notifications, and in the admin, in a browser."""

import os

import pytest
from playwright.sync_api import expect

from tests.web.browser import Visitor

PASSWORD = "a long enough phrase"


@pytest.fixture
def page(server, browser):
    visitor = Visitor(browser, server.url)
    visitor.page.goto(server.post("sign-in-links/")["url"])
    yield visitor.page
    visitor.leave()


@pytest.fixture
def word():
    return f"w{os.urandom(4).hex()}"


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def test_a_reload_makes_no_second_token_invitation_or_webhook(server, page, word):
    team = server.post("teams/", {"name": word})["id"]
    for path, label, typed, button, table in (
        ("/account/", "Name", word, "Make a token", "accounts_token"),
        (f"/teams/{team}/", "Name", word, "Make a token", "accounts_token"),
        ("/teams/", "Email", f"{word}@example.com", "Invite", "accounts_invitation"),
        ("/notifications/", "Or a webhook's URL", "http://127.0.0.1:1/", "Add", "notifications_subscription"),
    ):
        server.sql("UPDATE accounts_installation SET private_webhooks = true")
        before = server.sql(f"SELECT id FROM {table}")
        page.goto(path)
        page.get_by_label(label, exact=True).last.fill(typed)
        press(page, button)
        server.sql("UPDATE accounts_installation SET private_webhooks = false")
        shown = page.locator(".message.success pre").inner_text()
        (made,) = set(server.sql(f"SELECT id FROM {table}")) - set(before)
        page.reload()
        assert len(shown) > 30 and shown not in page.content()
        assert set(server.sql(f"SELECT id FROM {table}")) == {*before, made}
    server.transport.send("DELETE", f"/api/v1/notifications/{made[0]}/")


def test_old_forms_undo_nothing_and_a_reset_ends_tokens(server, browser, page, word):
    team = server.post("teams/", {"name": word})["id"]
    invitation = server.post("invitations/", {"email": f"{word}@example.com", "teams": [word]})
    other = Visitor(browser, server.url)
    other.page.goto(invitation["url"])
    for field in other.page.locator("[type=password]").all():
        field.fill(PASSWORD)
    press(other.page, "Create my account")
    [(pk,)] = server.sql(f"SELECT id FROM accounts_user WHERE username = '{word}'")

    def save_secret(on, name):
        on.locator("[name=secret-name]").fill(name)
        on.get_by_label("Value").fill("hunter2-value")
        press(on, "Save the secret")
        assert "hunter2" not in on.content()

    for each in (page, other.page):
        each.goto(f"/teams/{team}/")
    save_secret(other.page, "KEY")
    save_secret(page, "KEY")
    expect(page.get_by_text(f"{word} set KEY after you opened the page")).to_be_visible()
    save_secret(page, "KEY")
    press(other.page, "Remove KEY")
    expect(other.page.get_by_text("admin set KEY after you opened the page")).to_be_visible()
    save_secret(page, "KEY=hunter2")

    other.page.goto("/account/")
    other.page.get_by_label("Name").fill("laptop")
    press(other.page, "Make a token")
    page.goto(f"/teams/people/{pk}/")
    expect(page.get_by_label("Also revoke their tokens")).to_be_checked()
    for field in page.locator("[type=password]").all():
        field.fill(PASSWORD * 2)
    press(page, "Reset the password")
    assert not server.sql(f"SELECT id FROM accounts_token WHERE user_id = {pk}")
    other.page.reload()
    other.page.get_by_label("Username or email address").fill(f"{word}@example.com")
    other.page.get_by_label("Password").fill(PASSWORD * 2)
    press(other.page, "Sign in")
    expect(other.page.get_by_role("heading", name="Personal tokens")).to_be_visible()
    other.leave()

    def meanwhile(**changes):
        return server.transport.call("PATCH", f"/api/v1/users/{pk}/", changes)

    for number, path in enumerate([f"/teams/people/{pk}/", f"/admin/accounts/user/{pk}/change/"]):
        meanwhile(is_active=True, role="manager", teams=[word])
        page.goto(path)
        meanwhile(is_active=False, role="member", teams=[])
        page.locator("[name=email]").fill(f"{number}{word}@example.com")
        press(page, "Save")
        now = meanwhile()
        assert (now["email"][0], now["is_active"], now["role"], now["teams"]) == (str(number), False, "member", [])

    meanwhile(teams=[word])
    server.post("tokens/", {"name": word, "team": word})
    page.goto(f"/admin/accounts/team/{team}/change/")
    meanwhile(teams=[])
    page.get_by_label("Name").fill(f"{word}-2")
    press(page, "Save")
    (now,) = (each for each in server.get("teams/", limit=500)["results"] if each["id"] == team)
    assert (now["name"], now["members"]) == (f"{word}-2", [f"{word} (service)"])


def test_an_old_form_of_a_fallback_policy_keeps_the_others_change_or_asks(server, page, word):
    page.goto("/admin/jobs/fallbackpolicy/add/")
    page.get_by_label("Name").fill(word)
    page.get_by_label("Mode").select_option("auto-upgrade")
    press(page, "Save and continue editing")
    stored = f"SELECT wait_minutes, max_reclaims FROM jobs_fallbackpolicy WHERE name = '{word}'"
    server.sql(f"UPDATE jobs_fallbackpolicy SET wait_minutes = 15 WHERE name = '{word}'")
    page.locator("[name=max_reclaims]").fill("3")
    press(page, "Save and continue editing")
    assert server.sql(stored) == [(15, 3)]
    server.sql(f"UPDATE jobs_fallbackpolicy SET wait_minutes = 20 WHERE name = '{word}'")
    page.locator("[name=wait_minutes]").fill("5")
    press(page, "Save")
    expect(page.get_by_text("Someone changed this to “20”")).to_be_visible()
    assert server.sql(stored) == [(20, 3)]
    press(page, "Save")
    assert server.sql(stored) == [(5, 3)]
    server.sql(f"DELETE FROM jobs_fallbackpolicy WHERE name = '{word}'")
