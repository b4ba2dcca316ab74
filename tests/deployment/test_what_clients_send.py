"""Deployed clients, with their real kits and ledgers, and a server that may lie."""

import io
import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, RecordDict

from fedsocial import inputs
from fedsocial.runtimes.deployment import open_site
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial_client.federation.app import answer
from fedsocial_common.errors import FedsocialError
from fedsocial_common.privacy.clipping import UNIT
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.flower import message_from_bytes
from fedsocial_common.protocol.messages import Finish, Open, Refund, Refusal, Refused, Request, Upload, Void, Voided
from fedsocial_common.tasks.plan import Allowance
from fedsocial_common.tasks.registry import task_for
from tests.deployment.outcomes import finish, refusal
from tests.harness.wiretap import Wiretap, opened, with_content


def test_a_capture_holds_no_user_id_and_its_size_does_not_depend_on_the_data(lab):
    (lab.data / "client-2/ratings.csv").write_text("user,item,rating\nonly-one,not-in-the-catalogue,3\n")
    (lab.data / "client-2/friends.csv").write_text("user,friend,client\nonly-one,far-away,client-1\n")
    sent = defaultdict(list)
    with Wiretap(lab, up=lambda name, frame: sent[name].append(frame) or [frame]) as tap:
        finish(lab.server("--rounds", 3), *lab.clients("--share-with-friends", "--as-is"))

    def sizes(name):
        """Flower's envelope has a time and the message's number, whose lengths vary by a few bytes."""
        contents = [message_from_bytes(frame).content for frame in sent[name] if len(frame) > 4]
        return [len(with_content(sent["client-1"][0], content)) for content in contents]

    assert sum(bool(opened(frame, Upload)) for frame in sent["client-1"]) >= 6
    assert sizes("client-1") == sizes("client-2") == sizes("client-3")
    for name in lab.names:
        assert np.abs(np.subtract(*([len(frame) for frame in sent[who]] for who in (name, "client-1")))).max() <= 4
        everything = b"".join(sent[name]) + repr(tap.headers[name]).encode()
        assert name.encode() in everything
        for private in b"user-0", b"user-1", b"only-one", b"far-away", b"item-", b"not-in-the", b"ratings.csv":
            assert private not in everything


def test_a_malformed_request_is_explained_to_the_operator(lab):
    def garble(name, frame):
        return [with_content(frame, RecordDict()) if opened(frame, Request) else frame]

    with Wiretap(lab, down=garble):
        server = lab.server()
        for client in lab.clients():
            assert "The server's request is malformed" in refusal(client, 1)
        server.await_words("client-1 refused: it can't read the request")
    assert lab.spent("client-1") == 0


class Liar:
    """Invites the lab's clients, in this process, and then asks them whatever it likes."""

    def __init__(self, lab, limits=None, **given):
        LocalGrid({})  # Flower makes no message before there is a grid
        self.task = task_for(inputs.draw_up({"catalogue": lab.data / "catalogue.txt", "scale": lab.scale} | given))
        self.lab, self.sites, self.asked = lab, {}, {}
        self.purpose = next(
            stage.purpose for stage in self.task.plan(self.task.initial()) if self.task.inputs(stage.purpose)
        )
        for name in lab.names:
            self.restart(name, limits)

    def restart(self, name, limits=None):
        self.sites[name] = open_site(self.lab.kit(name), str(self.lab.data / name / "ratings.csv"), None, limits or {})
        self.sites[name].timing = None
        self.send(name, messages.JOIN, messages.invitation(self.task.spec.text))

    def send(self, name, kind, content):
        return answer(self.sites[name], Message(content, 1, kind))

    def request(self, shift=0, **lies):
        """With its parameters, one of which is moved by `shift`."""
        spec, initial = self.task.spec, self.task.initial()
        shared = {key: initial[key] for key in self.task.inputs(self.purpose)}
        record = messages.record_of(shared | {key: shared[key] + np.float32(shift) for key in list(shared)[:1]})
        fields = {
            "run": spec.run,
            "spec": spec.digest,
            "attempt": 1,
            "purpose": self.purpose,
            "round": 0,
            "noise": 50.0,
        }
        fields |= {"parameters": messages.fingerprint(record), "size": self.task.layout(self.purpose, shared).size}
        fields |= {"colluders": 1, "keyholders": tuple(self.sites), "fewest": len(self.sites)}
        return Request.model_construct(**fields | lies), record

    def ask(self, name, **lies):
        """The upload's words, or the refusal's code."""
        self.asked[name], record = self.request(**lies)
        return self._words(self.send(name, messages.TRAIN, self.asked[name].pack(record)))

    def open(self, name, summed):
        asked = Open.model_construct(request=self.asked[name], summed=tuple(summed))
        return self._words(self.send(name, messages.OPEN, asked.pack()))

    def sum(self, names, lies_to_first=None, **lies):
        """Each client opens what it was told itself."""
        uploads = [self.ask(name, **lies | ((lies_to_first or {}) if name == names[0] else {})) for name in names]
        openings = [self.open(name, names) for name in names]
        return (np.sum(uploads, axis=0) - np.sum(openings, axis=0)).view(np.int64) / UNIT

    def void(self, names, of):
        request = self.asked[of]
        digest = request.digest(self.lab.kit(of).roster.fingerprint)
        content = Void(run=request.run, attempt=request.attempt, digest=digest).pack()
        signatures = {name: Voided.unpack(self.send(name, messages.VOID, content)).signature for name in names}
        return Refund(run=request.run, signatures=signatures).pack()

    def _words(self, content):
        return Refused.unpack(content).code if Refused.heads(content) else messages.words_of(content)


@pytest.mark.parametrize(
    "lie",
    [
        {"noise": 49.0},
        {"round": 1},
        {"colluders": 2},
        {"attempt": 3},
        {"fewest": 2},
        {"keyholders": ("client-1", "client-2")},
        {"shift": 0.1},
    ],
)
def test_clients_who_were_told_different_things_sum_to_nothing_but_pads(lab, lie):
    liar = Liar(lab)
    assert liar.sum(lab.names).std() < 100
    assert liar.sum(lab.names, lie, attempt=2).std() > 1e10
    assert lab.spent("client-1") == pytest.approx(1 / 5000 + 1 / (2 * lie.get("noise", 50) ** 2))


def test_repeats_and_greed_are_refused_across_restarts(lab):
    liar = Liar(lab)
    assert isinstance(liar.ask("client-1", attempt=5), np.ndarray)
    liar.restart("client-1")
    for lies, code in [
        ({"attempt": 5}, Refusal.ATTEMPT),
        ({"attempt": 4}, Refusal.ATTEMPT),
        ({"noise": 1.0}, Refusal.BUDGET),
        ({"noise": 1e-8}, Refusal.NOISE),
        ({"noise": 1e9}, Refusal.NOISE),
        ({"noise": 120.0}, Refusal.NOISE),
        ({"colluders": 0}, Refusal.NOISE),
        ({"noise": None}, Refusal.MODE),
        ({"fewest": 1}, Refusal.GROUP),
        ({"fewest": 4}, Refusal.GROUP),
        ({"keyholders": ("client-2", "client-2")}, Refusal.KEYHOLDERS),
        ({"keyholders": ("client-1", "invented")}, Refusal.KEYHOLDERS),
        ({"keyholders": ("client-2",)}, Refusal.KEYHOLDERS),
        ({"keyholders": ()}, Refusal.KEYHOLDERS),
        ({"spec": "another"}, Refusal.NOT_JOINED),
        ({"run": "another"}, Refusal.NOT_JOINED),
        ({"size": 1}, Refusal.MALFORMED),
        ({"parameters": "others"}, Refusal.MALFORMED),
    ]:
        assert liar.ask("client-1", **{"attempt": 6} | lies) is code, lies
    assert lab.spent("client-1") == pytest.approx(1 / 5000)


def test_a_keyholder_that_has_refused_to_upload_still_opens_and_repeats_that_after_a_restart(lab):
    liar = Liar(lab)
    assert liar.ask("client-1", noise=1.0) is Refusal.BUDGET
    assert liar.sites["client-1"].failure is None
    opening = liar.open("client-1", lab.names)
    liar.restart("client-1")
    assert np.array_equal(liar.open("client-1", lab.names[::-1]), opening)
    liar.asked["client-1"] = liar.request(fewest=2)[0]
    assert liar.open("client-1", lab.names[:2]) is Refusal.DECIDED


def test_a_void_frees_its_own_charge_once_and_only_with_trustworthy_signatures(lab):
    liar, name = Liar(lab), "client-1"
    liar.ask(name)
    for signers, spent in (["client-2"], 1), (["client-2", "client-3"], 0):
        liar.send(name, messages.REFUND, old := liar.void(signers, name))
        assert lab.spent(name) == pytest.approx(spent / 5000)
    assert liar.ask(name) is Refusal.ATTEMPT
    liar.ask(name, attempt=2)
    liar.send(name, messages.REFUND, old)
    assert lab.spent(name) == pytest.approx(1 / 5000)
    liar.ask(name, attempt=3, keyholders=(name,))
    liar.send(name, messages.REFUND, liar.void(["client-2", "client-3"], name))  # they aren't in K
    assert lab.spent(name) == pytest.approx(2 / 5000)


def test_voids_run_out_so_that_a_budget_buys_a_bounded_number_of_passes(lab, monkeypatch):
    monkeypatch.setattr(Allowance, "of", lambda settings, of=Allowance.of: replace(of(settings), most_voids=3))
    liar, name, spent = Liar(lab), "client-1", []
    for attempt in range(1, 7):
        spent.append(liar.ask(name, attempt=attempt, noise=2.0) is Refusal.BUDGET)
        liar.send(name, messages.REFUND, liar.void([name], name))
        liar.restart(name)
    assert spent == [False] * 5 + [True]  # three for free, and two that the budget pays for


def test_a_probe_costs_nothing_and_holds_no_data(lab):
    liar = Liar(lab)
    assert not liar.sum(lab.names, purpose=messages.PROBE, size=messages.PROBE_WORDS, noise=None).any()
    assert liar.ask("client-1") is Refusal.ATTEMPT
    assert lab.spent("client-1") == 0


def test_two_clients_have_enough_noise_and_no_exact_sum(lab):
    liar, pair = Liar(lab), lab.names[:2]
    sums = [liar.sum(pair, keyholders=tuple(pair), fewest=2, attempt=attempt) for attempt in range(1, 21)]
    # Each client adds all the noise itself, since the one other may be in league with the server.
    assert np.std(sums) == pytest.approx(50 * 2**0.5, rel=0.12)
    exact = Liar(lab, {"allow": "secure"}, privacy="secure")
    assert exact.ask("client-1", fewest=2, noise=None) is Refusal.GROUP
    assert isinstance(exact.ask("client-1", noise=None), np.ndarray)
    assert exact.open("client-1", pair) is Refusal.GROUP


def test_all_add_the_noise_that_the_most_wary_client_relies_on(lab):
    asked = []
    with Wiretap(lab, down=lambda name, frame: asked.append(opened(frame, Request)) or [frame]):
        clients = [lab.client(name, "--colluders", number) for number, name in enumerate(lab.names)]
        finish(lab.server("--rounds", 1), *clients)
    assert {request.colluders for request, _ in filter(None, asked)} == {2}
    liar = Liar(lab, {"colluders": 0, "max_epsilon": 8})
    sums = [liar.sum(lab.names, colluders=2, attempt=attempt) for attempt in range(1, 21)]
    assert np.std(sums) == pytest.approx(50 * 3**0.5, rel=0.12)


def test_a_client_with_a_scale_of_its_own_joins_no_run_with_another(lab):
    liar = Liar(lab, {"scale": (1, 6)})
    assert {site.failure.code for site in liar.sites.values()} == {Refusal.TASK}
    assert liar.ask("client-1") is Refusal.NOT_JOINED


def archive():
    np.savez(file := io.BytesIO(), np.zeros(1))
    return file.getvalue()


@pytest.mark.parametrize("data", [b"", archive(), archive()[:20], b"\x93NUMPY\x01\x00\x02\x00{(", b"\x80\x04N."])
def test_bytes_that_are_no_array_raise_the_error_that_both_sides_expect(data):
    with pytest.raises(ValueError, match="not an array"):
        messages.arrays_of(RecordDict({"arrays": ArrayRecord({"words": Array("f", (1,), "numpy.ndarray", data)})}))


@pytest.mark.parametrize(
    ("dtype", "shape", "data"),
    [("|O", (1,), bytes(8)), ("(,", (1,), b"x"), ("<f4", (2,), bytes(4)), ("<f4", (1,), b"x"), ("<f4", (2**70,), b"")],
)
def test_an_array_that_is_not_what_it_says_is_a_value_error(dtype, shape, data):
    with pytest.raises(ValueError, match=r"array|buffer|dimension"):
        messages.arrays_of(RecordDict({"arrays": ArrayRecord({"x": Array(dtype, shape, "raw", data)})}))


def test_nothing_malformed_raises_or_costs_anything(lab):
    liar = Liar(lab)
    spec, shared = liar.task.spec, liar.task.initial()
    final, (request, record) = Finish(spec=spec.digest, rounds=1, participation={}, bought={}), liar.request()
    broken = RecordDict({"config": request.pack()["config"], "arrays": ArrayRecord({"x": Array("f", (1,), "x", b"")})})
    specs = ["", "[]", "{}", json.dumps(spec.fields() | {"catalogue": 1})]
    specs += [json.dumps(spec.fields() | {"settings": settings}) for settings in ({"new": 1}, {"epsilon": -1})]
    specs += [json.dumps(spec.fields() | {"run": run}) for run in ("a" * 65, "\x1b[2J", "", None)]
    kinds = messages.JOIN, messages.TRAIN, messages.OPEN, messages.VOID, messages.REFUND, messages.INTERIM
    for kind, content in [
        *((kind, RecordDict()) for kind in (*kinds, messages.FINISH, messages.OFFER_LINKS)),
        *((kind, RecordDict({"config": ArrayRecord()})) for kind in kinds),
        *((messages.JOIN, messages.invitation(text)) for text in specs),
        (messages.TRAIN, broken),
        (messages.TRAIN, liar.request(purpose="user ids")[0].pack(record)),
        (messages.TRAIN, liar.request(noise=-1.0)[0].pack(record)),
        (messages.TRAIN, request.pack()),
        *((messages.TRAIN, Request.pack(*liar.request(shift))) for shift in (np.nan, np.inf)),
        (messages.FINISH, final.pack(shared | {"weights": shared["weights"][1:]})),
        *(
            (kind, final.pack(shared | {"weights": shared["weights"] * np.nan}))
            for kind in (messages.FINISH, messages.INTERIM)
        ),
    ]:
        assert Refused.unpack(liar.send("client-1", kind, content)).code is Refusal.MALFORMED
        assert isinstance(liar.sites["client-1"].failure, FedsocialError)
    assert lab.spent("client-1") == 0
