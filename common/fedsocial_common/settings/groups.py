"""Which groups of settings each kind of command takes."""

from fedsocial_common.settings.data import DataFiles, PublicFiles, Simulation
from fedsocial_common.settings.deployment import Expected, Limits, Recovery, Sharing, Turnout, Waiting
from fedsocial_common.settings.laboratory import Laboratory
from fedsocial_common.settings.training import Hardware, Training

CLIENT_GROUPS = (DataFiles, Expected, Limits, Sharing, Waiting, Recovery, Hardware)
SIMULATION_GROUPS = (DataFiles, Training, PublicFiles, Simulation, Sharing, Turnout, Laboratory)
