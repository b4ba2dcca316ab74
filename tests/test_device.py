"""`--device cuda`."""

import numpy as np
import pytest
import torch

import fedsocial
from tests.support import frames


def test_without_a_gpu_the_flag_gives_a_clear_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(fedsocial.InputError, match=r"--device cuda: this PyTorch .* leave out --device"):
        fedsocial.simulate(frames()[0], device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("privacy", ["private", "secure"])
@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_a_gpu_gives_what_the_cpu_gives(task, privacy):
    ratings, friends = frames()
    settings = {"friends": friends, "task": task, "privacy": privacy, "clients": 2, "rounds": 3, "seed": 0}
    cpu, gpu = (fedsocial.simulate(ratings, device=device, **settings).predict(ratings) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.prediction, cpu.prediction, atol=0.02)
