"""Toy apps and peers. As a program, `KIT ADDRESS`, it is a client that echoes until it is told to stop."""

import logging
import sys
import time
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import grpc
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp

from fedsocial_client.transport.connection import take_part
from fedsocial_common.kits import Kit
from fedsocial_common.protocol import wire
from fedsocial_common.protocol.flower import node_id
from fedsocial_server.grid import GrpcGrid


def serve(kit, port=0):
    return GrpcGrid(kit, f"127.0.0.1:{port}", "the spec")


def address_of(grid):
    return f"127.0.0.1:{grid.port}"


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def await_clients(grid, names, seconds=30):
    until(lambda: set(grid.get_node_ids()) == set(map(node_id, names)), seconds)


def requests(names, payload=b"", stop=False):
    content = RecordDict({"toy": ConfigRecord({"payload": payload, "stop": stop})})
    return [Message(content, node_id(name), "train") for name in names]


def answers(grid, names, payload=b"", stop=False, timeout=30):
    """The payload that each client sent back, by name."""
    by_node = {node_id(name): name for name in names}
    replies = grid.send_and_receive(requests(names, payload, stop), timeout=timeout)
    return {by_node[reply.metadata.src_node_id]: reply.content["toy"]["payload"] for reply in replies}


def in_background(function, *arguments):
    outcome = Future()

    def run():
        try:
            outcome.set_result(function(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome


def echo(kit, address, patience=30, before_reply=lambda: None):
    app, stops = ClientApp(), []

    @app.train()
    def train(message, context):
        before_reply()
        stops[:] = [message.content["toy"]["stop"]]
        return Message(message.content, reply_to=message)

    take_part(app, kit, address, patience=patience, finished=lambda: any(stops))


@contextmanager
def raw_stream(kit, grid, identity=None):
    """A client with no manners: yields a function that sends a frame, and the incoming frames."""
    credentials = grpc.ssl_channel_credentials(kit.roster.server.pem, *(identity or (kit.key_pem, kit.party.pem)))
    headers = (wire.PROTOCOL_HEADER, str(wire.PROTOCOL)), (wire.ROSTER_HEADER, kit.roster.fingerprint)
    outbox = SimpleQueue()
    with grpc.secure_channel(address_of(grid), credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        start = channel.stream_stream(f"/{wire.SERVICE}/{wire.JOIN}")
        try:
            yield outbox.put, start(iter(outbox.get, None), metadata=headers, timeout=30)
        finally:
            outbox.put(None)


if __name__ == "__main__":
    logging.getLogger("fedsocial").addHandler(logging.StreamHandler())
    logging.getLogger("fedsocial").setLevel(logging.INFO)
    try:
        echo(Kit.open(Path(sys.argv[1])), sys.argv[2], patience=120)
    except KeyboardInterrupt:
        sys.exit(130)
