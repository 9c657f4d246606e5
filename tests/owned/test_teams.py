"""Which teams may use which owned machines."""

import pytest

import skyfare
from accounts import tokens
from billing.reports.labels import relabel_named
from jobs.clouds import teams
from skyfare import cli
from skyfare.errors import Forbidden
from tests.cast import post
from tests.owned.lab import OWNED, PINNED


def test_others_see_nothing_of_them_and_a_pin_is_refused(lab, cast):
    assert post(cast.admin, "clouds/lab/teams/", {"teams": ["Vision"]}).json() == {
        "account": "lab",
        "teams": ["vision"],
    }
    offer = lab.account.offers.first().pk
    for client, sees in ((cast.member, True), (cast.outsider, False)):
        quote = post(client, "quotes/", {"task": {"resources": {"accelerators": "A100"}, "run": "true"}}).json()
        for listed in (quote["candidates"], client.get("/api/v1/offers/").json()["results"]):
            assert {each["provider"] for each in listed} == {"aws", *[OWNED] * sees}
        assert (client.get(f"/api/v1/offers/{offer}/history/").status_code == 200) == sees
        assert bool(client.get("/api/v1/owned/").json()["machines"]) == sees
        for page in ("/prices/?gpu=A100", "/runs/new/"):
            assert any(text in client.get(page).text for text in (" lab<", '"lab"')) == sees
    for pin in ({"resources": PINNED}, {"account": "lab"}):
        with pytest.raises(Forbidden, match="The team speech may not use"):
            lab.quote(team="speech", **pin)


def test_access_that_is_taken_away_ends(lab, cast):
    stays = lab.start(team="vision")
    bursts, waits = lab.start(team="speech", fallback="auto-upgrade"), lab.start(team="speech")
    teams.allow(cast.admin.user, lab.account, ["vision"])
    lab.settle()
    assert [lab.where(run) for run in (stays, bursts, waits)] == [OWNED, "aws", "waiting"]
    assert "none is now open to it" in waits.reason and lab.free() == 3
    lab.settle(minutes=5)
    assert [run.events.filter(reason__contains="closed to it").count() for run in (bursts, waits)] == [0, 1]

    relabel_named(cast.admin.user, stays.name, {"team": "speech"})
    teams.end_lost_access()
    lab.settle()
    assert lab.free() == 4
    teams.allow(cast.admin.user, lab.account, None)
    lab.settle()
    assert lab.where(waits) == OWNED


def test_deleting_its_last_team_does_not_open_an_account(lab, cast):
    teams.allow(cast.admin.user, lab.account, ["speech"])
    cast.speech.delete()
    assert lab.where(lab.start(team="vision")) == "aws"


@pytest.mark.usefixtures("as_member")
def test_the_command_python_and_the_page_choose_alike(lab, cast, monkeypatch, capsys):
    with pytest.raises(Forbidden):
        skyfare.account_teams("lab", ["vision"])
    monkeypatch.setenv("SKYFARE_TOKEN", tokens.issue(cast.admin.user, "tests", 1, None))
    for words, expected in ((["vision", "speech"], ["speech", "vision"]), (["--none"], []), (["--all"], None)):
        assert not cli.main(["clouds", "teams", "lab", *words])
        assert skyfare.account_teams("lab")["teams"] == expected
    assert cli.main(["clouds", "teams", "lab", "vison"]) and "Did you mean `vision`" in capsys.readouterr().err
    assert cli.main(["clouds", "teams", "aws", "vision"]) and "a cloud's account" in capsys.readouterr().err

    form = {"who": "some", "teams": [cast.speech.pk], "opened_with": "null"}
    assert "Kept for: speech" in cast.admin.post("/clouds/lab/teams/", form, follow=True).text
    stale = cast.admin.post("/clouds/lab/teams/", form | {"teams": [cast.vision.pk]})
    assert "Someone changed this" in stale.text and skyfare.account_teams("lab")["teams"] == ["speech"]
