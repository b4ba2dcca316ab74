"""Deployed clients, with their real kits and ledgers, and a server that may lie."""

import io
import json
from collections import defaultdict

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
from fedsocial_common.protocol.messages import Finish, Refusal, Refused, Request, Upload
from fedsocial_common.tasks.registry import task_for
from tests.deployment.outcomes import finish, refusal
from tests.harness.wiretap import Wiretap, opened, with_content


def test_a_capture_holds_no_user_id_and_its_size_does_not_depend_on_the_data(lab):
    (lab.data / "client-2/ratings.csv").write_text("user,item,rating\nonly-one,not-in-the-catalogue,3\n")
    (lab.data / "client-2/friends.csv").write_text("user,friend,client\nonly-one,far-away,client-1\n")
    sent = defaultdict(list)
    with Wiretap(lab, up=lambda name, frame: sent[name].append(frame) or [frame]) as tap:
        finish(lab.server("--rounds", 3), *lab.clients("--share-with-friends"))

    def sizes(name):
        """Flower's envelope has a time and the message's number, whose lengths vary by a few bytes."""
        contents = [message_from_bytes(frame).content for frame in sent[name] if len(frame) > 4]
        return [len(with_content(sent["client-1"][0], content)) for content in contents]

    assert sum(bool(opened(frame, Upload)) for frame in sent["client-1"]) == 6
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
        self.sites = {
            name: open_site(lab.kit(name), str(lab.data / name / "ratings.csv"), None, limits or {})
            for name in lab.names
        }
        for name in lab.names:
            self.send(name, messages.JOIN, messages.invitation(self.task.spec.text))

    def send(self, name, kind, content):
        return answer(self.sites[name], Message(content, 1, kind))

    def request(self, **lies):
        fields = {"attempt": 1, "purpose": "counts", "round": 0, "group": tuple(self.sites), "noise": 50.0}
        return Request.model_construct(**{"spec": self.task.spec.digest, "colluders": 1} | fields | lies)

    def ask(self, name, arrays=None, **lies):
        """The upload's words, or the refusal's code."""
        request = self.request(**lies)
        shared = {key: self.task.initial()[key] for key in self.task.inputs(request.purpose)}
        content = self.send(name, messages.TRAIN, request.pack(shared | (arrays or {})))
        if "Refused" in content["config"]:
            return Refused.unpack(content).code
        return messages.arrays_of(content)["words"]


def deviation(uploads):
    return np.std(np.sum(uploads, axis=0).view(np.int64) / UNIT)


@pytest.mark.parametrize(
    "lie",
    [
        {"noise": 49.0},
        {"round": 1},
        {"colluders": 2},
        {"attempt": 3},
        {"group": ("client-1", "client-2")},
        {"arrays": {"bias": np.full(60, 0.1, np.float32)}},
    ],
)
def test_clients_who_were_told_different_things_sum_to_nothing_but_masks(lab, lie):
    liar = Liar(lab)
    assert deviation([liar.ask(name, purpose="biases") for name in lab.names]) < 100
    told = [{"attempt": 2, "purpose": "biases"} | (lie if name == "client-1" else {}) for name in lab.names]
    assert deviation([liar.ask(name, **fields) for name, fields in zip(lab.names, told, strict=True)]) > 1e10
    assert lab.spent("client-1") == pytest.approx(1 / 5000 + 1 / (2 * told[0].get("noise", 50) ** 2))


def test_repeats_and_greed_are_refused_across_restarts(lab):
    liar = Liar(lab)
    assert isinstance(liar.ask("client-1", attempt=5), np.ndarray)
    liar.sites["client-1"] = open_site(lab.kit("client-1"), str(lab.data / "client-1/ratings.csv"), None, {})
    liar.send("client-1", messages.JOIN, messages.invitation(liar.task.spec.text))
    for lies, code in [
        ({"attempt": 5}, Refusal.ATTEMPT),
        ({"attempt": 4}, Refusal.ATTEMPT),
        ({"noise": 1.0}, Refusal.BUDGET),
        ({"noise": 1e-8}, Refusal.NOISE),
        ({"colluders": 0}, Refusal.NOISE),
        ({"noise": None}, Refusal.MODE),
        ({"group": ("client-1", "client-2", "client-2")}, Refusal.GROUP),
        ({"group": ("client-1", "invented")}, Refusal.GROUP),
        ({"group": ("client-2", "client-3")}, Refusal.GROUP),
        ({"spec": "another"}, Refusal.NOT_JOINED),
    ]:
        assert liar.ask("client-1", **{"attempt": 6} | lies) is code
    assert lab.spent("client-1") == pytest.approx(1 / 5000)


@pytest.mark.parametrize("size", [1, 2])
def test_a_small_group_has_enough_noise_and_no_exact_sum(lab, size):
    liar, group = Liar(lab), tuple(lab.names[:size])
    sums = [sum(liar.ask(name, group=group, attempt=attempt) for name in group) for attempt in range(1, 21)]
    # Each client adds all the noise itself, since the one other may be in league with the server.
    assert deviation([np.concatenate(sums)]) == pytest.approx(50 * size**0.5, rel=0.12)
    exact = Liar(lab, {"allow": "secure"}, privacy="secure")
    assert exact.ask("client-1", group=group, noise=None) is Refusal.GROUP
    assert isinstance(exact.ask("client-1", noise=None), np.ndarray)


def test_all_add_the_noise_that_the_most_wary_client_relies_on(lab):
    asked = []
    with Wiretap(lab, down=lambda name, frame: asked.append(opened(frame, Request)) or [frame]):
        clients = [lab.client(name, "--colluders", number) for number, name in enumerate(lab.names)]
        finish(lab.server("--rounds", 1), *clients)
    assert {request.colluders for request, _ in filter(None, asked)} == {2}
    liar = Liar(lab, {"colluders": 0, "max_epsilon": 8})
    sums = [sum(liar.ask(name, colluders=2, attempt=attempt) for name in lab.names) for attempt in range(1, 21)]
    assert deviation([np.concatenate(sums)]) == pytest.approx(50 * 3**0.5, rel=0.12)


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
    final = Finish(spec=spec.digest, groups={}, rounds=1, plan={})
    broken = RecordDict(
        {"config": liar.request().pack()["config"], "arrays": ArrayRecord({"x": Array("f", (1,), "x", b"")})}
    )
    specs = ["", "[]", "{}", json.dumps(spec.fields() | {"catalogue": 1})]
    specs += [json.dumps(spec.fields() | {"settings": settings}) for settings in ({"new": 1}, {"epsilon": -1})]
    specs += [json.dumps(spec.fields() | {"run": run}) for run in ("a" * 65, "\x1b[2J", "", None)]
    for kind, content in [
        *((kind, RecordDict()) for kind in (messages.JOIN, messages.TRAIN, messages.FINISH, messages.OFFER_LINKS)),
        *((messages.JOIN, messages.invitation(text)) for text in specs),
        (messages.TRAIN, broken),
        (messages.TRAIN, liar.request(purpose="user ids").pack()),
        (messages.TRAIN, liar.request(noise=-1.0).pack()),
        (messages.TRAIN, liar.request(purpose="biases").pack()),
        (messages.FINISH, final.pack(shared | {"bias": shared["bias"][1:]})),
        (messages.FINISH, final.pack(shared | {"bias": shared["bias"] + np.float32("nan")})),
    ]:
        assert Refused.unpack(liar.send("client-1", kind, content)).code is Refusal.MALFORMED
        assert isinstance(liar.sites["client-1"].failure, FedsocialError)
    assert lab.spent("client-1") == 0
