"""Follows docs/machines.md on four hosts, each a network namespace. As a program, `FOLDER`, it needs namespaces of
its own to be root in. The sites reach `hub` through a relay that holds every byte for 100 ms each way."""

import asyncio
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "machines.md"
SITES = ("north", "south", "east")
PLACES = {"# on hub": ("hub",), "# at each site": SITES}
RELAY, HUB, PORT, DELAY = "10.77.0.1", "10.77.0.2", 7470, 0.1
# The hosts' homes are folders side by side, so that `hub:file` is ../hub/file.
SCP = 'scp() { cp "${1/#hub:/../hub/}" "${2/#hub:/../hub/}"; }\n'


def build_network(folder):
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{RELAY} hub\n")
    script = f"""
        mount --bind {folder}/hosts /etc/hosts
        ip link add name wire type bridge
        ip address add {RELAY}/24 dev wire
        ip link set wire up
    """
    for number, host in enumerate(("hub", *SITES), 2):
        script += f"""
            touch {folder}/{host}.net
            unshare --net={folder}/{host}.net true
            ip link add name to-{host} type veth peer name eth0 netns {folder}/{host}.net
            ip link set to-{host} master wire up
            nsenter --net={folder}/{host}.net sh -ec 'ip address add 10.77.0.{number}/24 dev eth0; ip link set eth0 up'
        """
    subprocess.run(["sh", "-ec", script], check=True)
    threading.Thread(target=asyncio.run, args=(relay(),), daemon=True).start()


async def relay():
    async def carry(reader, writer):
        held = asyncio.Queue()

        async def deliver():
            while (entry := await held.get())[1]:
                await asyncio.sleep(entry[0] - time.monotonic())
                writer.write(entry[1])
            writer.close()

        delivery = asyncio.create_task(deliver())
        with suppress(OSError):
            while chunk := await reader.read(2**16):
                held.put_nowait((time.monotonic() + DELAY, chunk))
        held.put_nowait((0, b""))
        await delivery

    async def connect(reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection(HUB, PORT)
        except OSError:
            writer.close()
        else:
            await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    await (await asyncio.start_server(connect, RELAY, PORT)).serve_forever()


class Terminal:
    def __init__(self, folder, host, block, number):
        self.log = folder / f"{number}-{host}.log"
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                ["nsenter", f"--net={folder}/{host}.net", "bash", "-ec", SCP + block],
                cwd=folder / host,
                env=os.environ | {"SITE": host, "PATH": path},
                stdout=log,
                stderr=log,
            )

    def await_words(self, words):
        while words not in self.log.read_text():
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.01)

    def finish(self):
        assert self.process.wait() == 0, self.log.read_text()


def follow(folder):
    for number, block in enumerate(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)):
        if "--start-from" in block:
            with (folder / "hub/catalogue.txt").open("a") as catalogue:
                catalogue.write("a-new-item\n")
        terminals = [Terminal(folder, host, block, number) for host in PLACES[block.partition("\n")[0]]]
        if "fedsocial server --kit" in block:
            server = terminals.pop()
            server.await_words("Listening")
        elif "fedsocial client" in block and "--out january" in block:
            terminals[0].await_words("Sent the gradients")
            subprocess.run(["ip", "link", "set", "to-north", "nomaster"], check=True)
            server.await_words("for north to fetch the model")
            subprocess.run(["ip", "link", "set", "to-north", "master", "wire"], check=True)
        for terminal in terminals:
            terminal.finish()
        if "fedsocial client" in block and "--out" in block:
            server.finish()


if __name__ == "__main__":
    build_network(Path(sys.argv[1]))
    follow(Path(sys.argv[1]))
