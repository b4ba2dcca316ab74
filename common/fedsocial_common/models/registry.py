"""From `--model` to a model."""

import torch

from fedsocial_common.errors import InputError
from fedsocial_common.models.base import Model, Network
from fedsocial_common.models.fesog import FeSoG
from fedsocial_common.settings import Training

MODELS: dict[str, type[Model]] = {"fesog": FeSoG}


def build(inputs: int, outputs: int, settings: Training) -> Network:
    """The part of the model that the federation trains. Every party builds the same one from the same settings."""
    if settings.model not in MODELS:
        raise InputError(f"--model {settings.model}: choose one of {', '.join(MODELS)}.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed or 0)
        return Network(MODELS[settings.model](inputs, outputs, settings), social=not settings.private)
