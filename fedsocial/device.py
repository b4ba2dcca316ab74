"""Where the clients' passes run. Clipping, noise and masks work on NumPy arrays, and so always stay on the CPU."""

from contextlib import AbstractContextManager, nullcontext

import torch

from fedsocial.inputs import Given
from fedsocial_common.errors import InputError
from fedsocial_common.settings.training import Hardware


def on_device(given: Given) -> AbstractContextManager[object]:
    """Within this, new tensors are made on the device."""
    if Hardware.pick(given).device == "cpu":
        return nullcontext()
    if given.get("privacy") == "paper":
        raise InputError("--privacy paper runs on the CPU only. Leave out --device.")
    if not torch.cuda.is_available():
        cause = "finds no GPU. Check its driver" if torch.version.cuda else "is the CPU build. Install one for CUDA"
        raise InputError(f"--device cuda: this PyTorch {cause}, or leave out --device.")
    return torch.device("cuda")
