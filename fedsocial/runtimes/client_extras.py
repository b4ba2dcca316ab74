"""What a client may have beside DATA: the events of the run in service, and rows to test on."""

import logging
from dataclasses import dataclass

from fedsocial import inputs
from fedsocial.serving.evaluating import figures_on
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.serving.taking_in import EventsToTrainOn
from fedsocial.simulation.holdout import read_test
from fedsocial_client.data.client_data import ClientData, Observed, unseen
from fedsocial_common.data import tables
from fedsocial_common.data.records import Interactions
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.summary import Summary

log = logging.getLogger("fedsocial")

Test = tables.Source | float | None  # a table, or a share of DATA


@dataclass
class Extras:
    events: EventsToTrainOn
    test: Test
    _test_rows: Observed | None = None

    def applied(self, client_data: ClientData, given: inputs.Given) -> ClientData:
        """The tables to train on. The task isn't known before dialling, so the test rows need DATA's columns."""
        if self.test is None:
            return self.events.added_to(client_data)
        rated = isinstance(client_data.rows, Interactions) and client_data.rows.ratings is not None
        task = "classification" if client_data.features else "rating" if rated else "ranking"
        client_data, test_rows = read_test(self.test, client_data, {**given, "task": task})
        assert test_rows is not None
        with_events = self.events.added_to(client_data)  # only now, so that none is set aside
        self._test_rows = unseen("--test", test_rows, with_events.rows, "DATA with the events")
        return with_events

    def tested(self, folder: RunFolder, client_data: ClientData) -> Summary:
        """The finished run's summary, with the figures on any test rows. Those stay on this client."""
        summary = storage.read_json(folder.summary)
        if self._test_rows is not None:
            log.info("Scoring the test rows, beside going alone and popularity.")
            figures = figures_on(FinishedRun(folder.path), self._test_rows, client_data=client_data)
            summary |= {"measured_on": "the test rows", "gain": None, "gain_interval": None} | figures
            storage.write_json(folder.summary, summary)
        return summary
