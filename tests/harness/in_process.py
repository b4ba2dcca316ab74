"""A deployment in one process: real kits, ledgers, pads and checkpoints, on a grid whose messages a test can change."""

from fedsocial import inputs
from fedsocial.runtimes.deployment import open_guard
from fedsocial.simulation.federation import respond_or_raise
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial.simulation.partition import divide
from fedsocial_client.federation.app import client_app
from fedsocial_client.federation.site import Site
from fedsocial_common.kits import Kit, provision
from fedsocial_common.protocol.flower import node_id
from fedsocial_common.settings.data import Simulation
from fedsocial_common.settings.deployment import Pacing, Waiting
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.tasks.plan import budget_of
from fedsocial_common.tasks.registry import task_for
from fedsocial_server.app import Federation
from tests.support import small_ratings


class Deployment(LocalGrid):
    """`meddle(name, message, answer)` gives the reply, or None to lose it. Those who are `away` aren't connected."""

    def __init__(self, folder, clients=3, **settings):
        whole, self.folder, self.away = small_ratings(users=5 * clients), folder, set()
        self.task = task_for(inputs.draw_up({"scale": (1, 5), "rounds": 2} | settings, whole))
        self.budget, parts = budget_of(self.task.settings), divide(whole, Simulation(clients=clients), 0)
        self.roster = provision(["hub"], list(parts), folder / "kits")
        guards = {name: open_guard(Kit.open(folder / "kits" / name), {"allow": "secure"}) for name in parts}
        self.sites = {name: Site(guards[name], parts[name]) for name in parts}
        self.names = {node_id(name): name for name in parts}
        self.meddle = lambda name, message, answer: answer()
        super().__init__(
            {name: client_app(lambda m, _, s=site: respond_or_raise(s, m)) for name, site in self.sites.items()}
        )

    def run(self, patience=0.05, **pacing):
        """As the server's command does, so a second call resumes."""
        with RunFolder(self.folder / "server").held() as folder:
            folder.claim(self.task.spec, {"role": "server"})
            roster, times = self.roster, Pacing(round_timeout=0.001, linger=0, **pacing)
            self.federation = Federation(
                self.task,
                roster.clients,
                roster.fingerprint,
                members=roster.members,
                folder=folder,
                pacing=times,
                waiting=Waiting(patience=patience),
            )
            self.federation.run(self)
        return self.federation.summary()

    def shares_spent(self):
        return {name: site.guard.ledger.spent / self.budget for name, site in self.sites.items()}

    def get_node_ids(self):
        return [node for node, name in self.names.items() if name not in self.away]

    def _deliver(self, messages, timeout):
        for message in messages:
            node = message.metadata.dst_node_id
            app, context = self._clients[node]
            if self.names[node] not in self.away:
                reply = self.meddle(self.names[node], message, lambda: app(message, context))  # noqa: B023
                if reply is not None:
                    yield reply
