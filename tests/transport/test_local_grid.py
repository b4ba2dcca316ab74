from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsocial.simulation.local_grid import LocalGrid
from fedsocial_common.protocol.flower import message_from_bytes, message_to_bytes, node_id, run_server_app


def adding_app(step, calls):
    app = ClientApp()

    @app.train()
    def train(message, context):
        calls.append(context.node_id)
        [weights] = message.content["arrays"].to_numpy_ndarrays()
        content = {"arrays": ArrayRecord([weights + step]), "metrics": MetricRecord({"num-examples": 1})}
        return Message(RecordDict(content), reply_to=message)

    return app


def request(name):
    return Message(RecordDict({"arrays": ArrayRecord([np.zeros(2)])}), node_id(name), "train")


def test_flowers_own_fedavg_runs_on_the_grid():
    server, results = ServerApp(), []

    @server.main()
    def main(grid, context):
        results.append(FedAvg(fraction_evaluate=0.0).start(grid, ArrayRecord([np.zeros(2)]), num_rounds=3))

    run_server_app(server, LocalGrid({"a": adding_app(1, []), "b": adding_app(3, [])}))
    assert results[0].arrays.to_numpy_ndarrays()[0].tolist() == [6, 6]


def test_a_client_runs_only_when_its_reply_is_asked_for():
    calls = []
    grid = LocalGrid({name: adding_app(1, calls) for name in "abc"})
    replies = iter(grid.send_and_receive(map(request, "abc")))
    assert next(replies).metadata.src_node_id == node_id("a")
    assert calls == [node_id("a")]


def test_pushed_messages_are_pulled_once_by_id():
    grid = LocalGrid({name: adding_app(1, []) for name in "ab"})
    _, second = grid.push_messages(map(request, "ab"))
    assert [reply.metadata.src_node_id for reply in grid.pull_messages([second, second])] == [node_id("b")]


def test_messages_made_in_another_thread_survive_the_wire():
    LocalGrid({})
    words = np.array([0, 2**64 - 1], np.uint64)
    content = RecordDict({"arrays": ArrayRecord({"w": Array(words)}), "config": ConfigRecord({"id": node_id("a")})})
    with ThreadPoolExecutor() as pool:
        message = pool.submit(Message, content, node_id("a"), "query.join").result()
    copy = message_from_bytes(message_to_bytes(message))
    assert (copy.metadata.dst_node_id, copy.metadata.message_type) == (node_id("a"), "query.join")
    assert copy.content["arrays"]["w"].numpy().tolist() == words.tolist()
    assert copy.content["config"]["id"] == node_id("a")
    assert message_from_bytes(message_to_bytes(Message(Error(7, "no"), reply_to=copy))).error.code == 7


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=40))
def test_bytes_that_are_no_message_raise_one_kind_of_error(junk):
    with pytest.raises(ValueError, match="not a Flower message"):
        message_from_bytes(junk)
