"""A round in pfl, as a program for pfl's own interpreter: `python -m benchmarks.speed.in_pfl WORKLOAD RESULT`.

A user returns their gradient directly. pfl's federated averaging would copy the whole model three times for each.
"""

import sys
import warnings

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from pfl.privacy import CentrallyAppliedPrivacyMechanism, GaussianMechanism
from pfl.stats import MappedVectorStatistics
from torch import nn

from benchmarks.speed.workload import NOISE, Workload, timed


class FeSoG(nn.Module):
    def __init__(self, work):
        super().__init__()
        self.work = work
        self.weights = nn.Parameter(torch.cat([weight.flatten() for weight in work.weights.values()]))
        self.vectors = nn.Parameter(work.vectors)

    def loss(self, item, value, second):
        given = self.work.weights
        parts = self.weights.split([weight.numel() for weight in given.values()])
        named = {name: part.view_as(given[name]) for name, part in zip(given, parts, strict=True)}
        return self.work.loss_of_one(named, self.vectors.index_select(0, item), item, value, second)

    def metrics(self, *rows):
        return {}


class GradientSum(FederatedAveraging):
    """Keeps the noisy sum, and leaves the model as it is."""

    def simulate_one_user(self, model, user_dataset, central_context):
        module, item = model.pytorch_model, user_dataset.raw_data[0]
        weights, vectors = torch.autograd.grad(module.loss(*user_dataset.raw_data), (module.weights, module.vectors))
        weights *= module.work.room(weights.norm(), vectors[item].norm())
        return MappedVectorStatistics({"weights": weights, "vectors": vectors}), Metrics()

    def process_aggregated_statistics(self, central_context, aggregate_metrics, model, statistics):
        self.total = torch.cat([statistics["weights"], statistics["vectors"].flatten()])
        return model, Metrics()


def measure(work):
    """The seconds of a round, and its sum."""
    module, users = FeSoG(work), range(len(work.users))
    model = PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=0))
    data = FederatedDataset(lambda user: Dataset(work.users[user]), get_user_sampler("minimize_reuse", list(users)))
    privacy = CentrallyAppliedPrivacyMechanism(GaussianMechanism(1.0, NOISE))
    backend = SimulatedBackend(data, data, postprocessors=[privacy])
    everyone_once = NNAlgorithmParams(1, evaluation_frequency=1, train_cohort_size=len(users), val_cohort_size=0)
    local = NNTrainHyperParams(local_num_epochs=1, local_learning_rate=1, local_batch_size=None)

    def one_round():
        algorithm = GradientSum()
        algorithm.run(everyone_once, backend, model, local, send_metrics_to_platform=False)
        return algorithm.total

    return timed(one_round)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "To copy construct from a tensor")
    torch.save(measure(Workload(**torch.load(sys.argv[1]))), sys.argv[2])
