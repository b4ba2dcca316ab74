import io
import shutil

import pytest

from fedsocial.runtimes.kit_upkeep import change_roster
from fedsocial_common.errors import InputError
from fedsocial_common.kits import Kit, new_kit, provision
from tests.deployment.outcomes import contents, finish, refusal


def test_sites_make_their_own_kits_compare_one_fingerprint_and_renew(lab, tmp_path):
    def kit(*words):
        finish(command := lab.command("kit", *words))
        return command.said

    hub, north = tmp_path / "hub", tmp_path / "north"
    assert "No roster yet" in kit("new", hub, "--host", "hub.example")
    kit("new", north, "--name", "north")
    trusted = kit("trust", hub, hub / "certificate.pem", north / "certificate.pem")
    first = Kit.open(hub).roster.fingerprint
    assert first in trusted
    assert first in kit("trust", north, hub / "roster.pem")
    assert "Spent: ε = 0.00" in kit("show", north)
    assert "No user has taken part yet" in kit("show", north)
    assert "--epsilon 8 --runs 12" in kit("show", north, "--max-epsilon", 8)
    assert "Spent" not in kit("show", hub)

    assert first not in kit("renew", hub, "--host", "new.example")
    assert "server at new.example" in kit("trust", north, hub / "roster.pem")
    assert Kit.open(north).roster.fingerprint == Kit.open(hub).roster.fingerprint

    before = contents(north)
    for words, cause in [
        (["new", north, "--name", "north"], "never overwritten"),
        (["new", tmp_path / "other"], "its --name"),
        (["trust", north, hub / "certificate.pem"], "at least one client"),
        (["trust", north, hub / "kit.json"], "isn't a fedsocial certificate"),
        (["renew", north, "--host", "north.example"], "Only the server has a host"),
        (["show", tmp_path], "as a kit"),
    ]:
        assert cause in refusal(lab.command("kit", *words), 2)
    assert contents(north) == before


def test_adding_a_site_is_one_command_for_it_and_one_for_the_server(lab, tmp_path):
    hub, old, west = lab.kit("server").folder, lab.kit("client-1"), tmp_path / "west"
    finish(new := lab.command("kit", "new", west, "--name", "west", "--roster", hub / "roster.pem"))
    finish(add := lab.command("kit", "add", hub, west / "certificate.pem"))
    fingerprint = Kit.open(west).roster.fingerprint
    assert fingerprint in new.said and fingerprint in add.said and fingerprint != old.roster.fingerprint

    before = contents(old.folder)
    finish(check := lab.command("kit", "trust", old.folder, hub / "roster.pem", "--check"))
    assert "Added: west\nNew keyholders: west" in check.said and fingerprint in check.said
    assert contents(old.folder) == before
    finish(trust := lab.command("kit", "trust", old.folder, hub / "roster.pem"))
    assert trust.said.startswith("Added: west")
    assert lab.kit("client-1").roster.fingerprint == fingerprint


@pytest.mark.parametrize("typed", ["y", "", "no"])
def test_at_a_terminal_a_changed_roster_is_taken_only_with_consent(tmp_path, monkeypatch, capsys, typed):
    roster = provision(["hub"], ["a", "b"], tmp_path).grown([new_kit(tmp_path / "c", "c").party])
    monkeypatch.setattr("sys.stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})(f"{typed}\n"))
    if typed == "y":
        change_roster(Kit.open(tmp_path / "a"), roster, check=False)
    else:
        with pytest.raises(InputError, match="wasn't changed"):
            change_roster(Kit.open(tmp_path / "a"), roster, check=False)
    assert "Added: c" in capsys.readouterr().out
    assert ("c" in Kit.open(tmp_path / "a").roster.clients) == (typed == "y")


def test_a_large_roster_is_trusted_from_a_folder_and_listed_only_by_show(lab, tmp_path):
    names = [f"site-{number:02}" for number in range(30)]
    chosen = ",".join(names[-8:])
    finish(
        lab.command(
            "provision", "--host", "hub", "--clients", ",".join(names), "--keyholders", chosen, "--out", tmp_path / "k"
        )
    )
    kit, folder = Kit.open(tmp_path / "k/site-00"), tmp_path / "certificates"
    folder.mkdir()
    for name in "server", *names:
        shutil.copy(tmp_path / "k" / name / "certificate.pem", folder / f"{name}.pem")
    fingerprint = kit.roster.fingerprint
    finish(trust := lab.command("kit", "trust", kit.folder, folder, "--keyholders", chosen))
    finish(show := lab.command("kit", "show", kit.folder))
    assert fingerprint in trust.said and "30 clients" in trust.said and "Keyholders: site-22, site-23" in trust.said
    assert "site-10" in show.said and "site-10" not in trust.said
