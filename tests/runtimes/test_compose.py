"""The Compose stack on a real engine. The `docker` package has no Compose, so `up` and `down` are the real commands."""

import io
import json
import os
import re
import secrets
import subprocess
import tarfile
import time
from pathlib import Path

import docker
import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
CLIENTS = ("client-1", "client-2", "client-3")
PARTIES = ("server", *CLIENTS)


class Stack:
    """A Compose project with a name of its own, so that a developer's own volumes are left alone."""

    def __init__(self, engine):
        self.engine, self.project, self.token = engine, f"fedsocial-test-{secrets.token_hex(4)}", secrets.token_hex(16)
        self.files_too = []

    def compose(self, *words):
        command = [
            "docker",
            "compose",
            "--file",
            ROOT / "docker-compose.yml",
            *self.files_too,
            "--project-name",
            self.project,
            *words,
        ]
        environment = os.environ | {"FEDSOCIAL_TOKEN": self.token, "FEDSOCIAL_PORT": "0"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1200, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def container(self, service):
        labels = [f"com.docker.compose.project={self.project}", f"com.docker.compose.service={service}"]
        [found] = self.engine.containers.list(all=True, filters={"label": labels})
        return found

    def volumes(self):
        return self.engine.volumes.list(filters={"label": f"com.docker.compose.project={self.project}"})

    def files(self, service):
        """All that the service has under /site."""
        chunks, _ = self.container(service).get_archive("/site/.")
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            return {file.name.removeprefix("./"): archive.extractfile(file).read() for file in archive if file.isfile()}

    def log(self, service):
        return self.container(service).logs().decode()

    def wait_until(self, service, ready):
        deadline = time.monotonic() + 600
        while not ready(container := self.container(service)):
            assert container.status != "exited" and time.monotonic() < deadline, self.log(service)
            time.sleep(0.5)
        return container

    def run(self, image, entrypoint, **options):
        return self.engine.containers.run(image, [], entrypoint=entrypoint, remove=True, **options).decode()


@pytest.fixture
def stack():
    try:
        engine = docker.from_env()
        engine.ping()
    except docker.errors.DockerException:
        pytest.skip("no Docker engine answers")
    stack = Stack(engine)
    yield stack
    stack.compose("--profile", "serve", "down", "--volumes", "--timeout", "1")
    engine.close()


def test_the_stack_from_first_up_to_a_fresh_start(stack):
    """One test, since each step needs the one before and the first takes a minute."""
    stack.compose("up")
    all_ended_well(stack, summaries=1)
    assert re.search(r"Round (\d+) of \1, with 3 clients", stack.log("server"))
    first = {name: stack.files(name) for name in PARTIES}
    each_party_sees_only_its_own(stack, first)
    no_image_holds_a_key(stack)

    stack.compose("up")
    all_ended_well(stack, summaries=2)
    for name in PARTIES:
        assert kit_of(stack.files(name)) == kit_of(first[name])

    the_page_is_served(stack)

    stack.compose("--profile", "serve", "down", "--volumes")
    assert not stack.volumes()
    stack.compose("up", "--detach", "server")
    stack.wait_until("server", lambda container: container.health == "healthy")
    assert stack.files("server")["kit/key.pem"] != first["server"]["kit/key.pem"]


def test_twenty_clients_from_one_command(stack, tmp_path):
    stack.compose("build")
    override = stack.compose("run", "--rm", "--no-deps", "-T", "client-1", "demo", "--compose", "20")
    (file := tmp_path / "docker-compose.override.yml").write_text(override)
    stack.compose("down", "--volumes")
    stack.files_too = ["--file", file]
    stack.compose("up")
    assert re.search(r"Round (\d+) of \1, with 20 clients", stack.log("server"))
    for number in range(1, 21):
        assert stack.container(f"client-{number}").attrs["State"]["ExitCode"] == 0, stack.log(f"client-{number}")


def test_the_service_trains_again_swaps_the_model_survives_a_kill_and_goes_back(stack, monkeypatch):
    def links():
        return stack.compose("exec", "-T", "client-1", "sh", "-c", "readlink runs/current* || true").split()

    monkeypatch.setenv("FEDSOCIAL_EVERY", "minute")
    stack.files_too = ["--file", ROOT / "docker-compose.service.yml"]
    stack.compose("up", "--detach")
    first = links()[-1]
    the_page_answers(stack)
    for name in "server", "client-1":
        stack.container(name).exec_run(["sh", "-c", "kill -9 $(cat /proc/1/task/1/children)"])
        stack.wait_until(name, lambda container: container.attrs["RestartCount"] and container.status == "running")
    stack.wait_until("client-1", lambda container: links()[0] != first)
    stack.compose("stop", "--timeout", "1", "server", "client-1")
    back = "python -m fedsocial.schedule runs back 2>/dev/null && readlink runs/current runs/current.previous"
    older, newer = stack.compose("exec", "-T", "serve", "sh", "-c", back).split()
    assert first <= older < newer
    the_page_answers(stack)


@pytest.mark.parametrize("role", ["server", "client"])
def test_the_build_commands_of_the_first_release_still_work(stack, role):
    subprocess.run(
        ["docker", "build", "-q", "-f", f"{role}/Dockerfile", "-t", stack.project, "."], cwd=ROOT, check=True
    )
    try:
        assert "usage: fedsocial" in stack.engine.containers.run(stack.project, [role, "--help"], remove=True).decode()
    finally:
        stack.engine.images.remove(stack.project)


def kit_of(files):
    return {path: content for path, content in files.items() if path.startswith("kit/")}


def all_ended_well(stack, summaries):
    for name in ("setup", *PARTIES):
        state = stack.container(name).attrs["State"]
        assert (state["Status"], state["ExitCode"]) == ("exited", 0), stack.log(name)
    for name in PARTIES:
        assert stack.log(name).count("Privacy spent: ε = ") == summaries, stack.log(name)
    for name in CLIENTS:
        assert stack.log(name).count("Accuracy on this client's held-out rows: RMSE") == summaries


def each_party_sees_only_its_own(stack, files):
    for name in PARTIES:
        mounts = stack.container(name).attrs["Mounts"]
        assert [mount["Name"] for mount in mounts if mount["Type"] != "tmpfs"] == [f"{stack.project}_{name}"]
        assert [path for path, content in files[name].items() if b"PRIVATE KEY" in content] == ["kit/key.pem"]
    assert len({files[name]["kit/key.pem"] for name in PARTIES}) == len(PARTIES)
    assert [path for path in files["server"] if path.startswith("data/")] == ["data/catalogue.txt"]
    users = [{row.split(b",")[0] for row in files[name]["data/ratings.csv"].splitlines()[1:]} for name in CLIENTS]
    assert all(users) and sum(map(len, users)) == len(set().union(*users))
    for name in CLIENTS:
        assert len(json.loads(files[name]["kit/ledger.json"])["runs"]) == 1
    for name in ("setup", *PARTIES):
        assert stack.container(name).attrs["Config"]["User"] == "1000:1000"


def no_image_holds_a_key(stack):
    search = "find / -xdev -name kit.json -o -name ledger.json -o -name ratings.csv -o -path '/site/*' -o -name cli.py"
    found = stack.run("fedsocial", ["sh", "-c", search], user="root", network_mode="none").split()
    assert "/source/fedsocial/cli.py" in found  # the search does find what is there
    assert [path for path in found if not path.endswith("/cli.py")] == []


_ASK = """
import http.client, sys
for headers in ({}, {"Authorization": "Bearer " + sys.argv[2]}):
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("GET", sys.argv[3], headers=headers)
    print(connection.getresponse().status)
"""


def the_page_is_served(stack):
    stack.compose("--profile", "serve", "up", "--detach")
    the_page_answers(stack)


def the_page_answers(stack):
    page = stack.wait_until("serve", lambda container: b"http://" in container.logs())
    [published] = page.ports["8000/tcp"]
    assert published["HostIp"] == "127.0.0.1"
    user = stack.files("client-1")["data/ratings.csv"].splitlines()[1].split(b",")[0].decode()
    ask = ["python", "-c", _ASK, published["HostPort"], stack.token, f"/recommend?user={user}"]
    assert stack.run("fedsocial", ask, network_mode="host").split() == ["401", "200"]
