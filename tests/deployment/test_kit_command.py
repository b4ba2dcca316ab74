from fedsocial_common.kits import Kit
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
