"""A model from outside fedsocial: its import, and a trial on made-up users before it meets real ones."""

import logging
import pkgutil
from dataclasses import replace

import torch
from torch import Tensor, nn

from fedsocial_common.errors import InputError
from fedsocial_common.models.base import Network
from fedsocial_common.models.batch import EDGE_FEATURES, Batch, Segments
from fedsocial_common.settings.training import Training

log = logging.getLogger("fedsocial")

_ITEMS_EACH = (3, 0, 1, 6, 2)
_USERS = len(_ITEMS_EACH)


def outside_network(inputs: int, outputs: int, settings: Training) -> Network:
    """The model stays in `eval` mode, so that dropout and batch statistics are off."""
    name, kind = settings.model, _import(settings.model)
    try:
        network = Network(kind(inputs, outputs, settings).eval(), social=not settings.private)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"--model {name}: {kind.__name__}(inputs, outputs, settings) raised {error!r}.") from error
    batch = _made_up(inputs, with_items=settings.task != "classification")
    try:
        fault = _wrong_shape(network, batch, outputs) or (broken_rule(network, batch) if settings.private else None)
    except Exception as error:
        raise InputError(
            f"--model {name}: a trial on made-up users raised {error!r}. `forward` must take any batch, also one of "
            "a single user, with no items or no friends."
        ) from error
    if fault:
        raise InputError(f"--model {name} {fault}")
    if settings.private and network.broadcasts and not _rounds_alike(network, inputs, settings):
        log.warning(
            "--model %s rounds a user's numbers differently in different places of a batch, as `sigmoid` and `@` do. "
            "Users are run one by one instead, which is slower. `fedsocial_common.models.exact` has forms that don't.",
            name,
        )
        network.broadcasts = False
    return network


def broken_rule(network: Network, batch: Batch) -> str | None:
    """Clipping bounds what a user adds only if that follows from their own rows and the weights, and nothing else.

    This catches mistakes. It can't catch code that is written to deceive it.
    """
    # Weights that start at zero would hide what they later let through.
    weights = torch.tensor(network.initial()) + 0.3 * torch.randn(_USERS, network.size)
    apart = _with_gradients(network, weights, batch, apart=True)
    if not _same(apart, _with_gradients(network, weights, batch, apart=True)):
        return _unsafe(
            "answers the same batch differently a second time",
            "Keep no state between calls, and draw nothing at random",
        )
    if not _same([network.embed(weights[0], batch)], [network.embed_apart(weights[0].expand(_USERS, -1), batch)]):
        return _unsafe(
            "mixes users: an embedding changes with who else is in the batch",
            "Take means, norms and softmaxes over each user's own edges, as `batch.items` does",
        )
    if network.broadcasts and not _broadcasts(network, weights, batch, apart):
        return _unsafe(
            "sets `broadcasts`, but doesn't keep users apart when each has a copy of the weights", "Remove `broadcasts`"
        )
    return None


def _rounds_alike(network: Network, width: int, settings: Training) -> bool:
    """Whether the users of a large batch get the same bits without the first few of them."""
    batch = _made_up(width, with_items=settings.task != "classification", repeats=27)
    weights = (torch.tensor(network.initial()) + 0.3 * torch.randn(network.size)).expand(len(batch.own), -1)
    whole = _with_gradients(network, weights, batch, apart=False)
    for first in (1, 2, 7, len(batch.own) - 1):
        edge = int(batch.items.bags[1][first])
        items, nobody = Segments(batch.items.owner[edge:] - first, len(batch.own) - first), batch.friends
        tail = Batch(
            *(batch.own[first:], batch.scale[first:], items, batch.item_vectors[edge:], batch.item_features[edge:]),
            *(Segments.none(items.users), nobody.owner),
        )
        found = _with_gradients(network, weights[first:], tail, apart=False)
        if not all(torch.equal(part, each[len(each) - len(part) :]) for part, each in zip(found, whole, strict=True)):
            return False
    return True


def _import(name: str) -> type[nn.Module]:
    try:
        kind = pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        raise InputError(f"--model {name}: {error}. Install it, or name its folder in PYTHONPATH.") from error
    except Exception as error:
        raise InputError(f"--model {name}: importing it as package.module:Class raised {error!r}.") from error
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError(f"--model {name} is not a subclass of torch.nn.Module. Name one as package.module:Class.")
    return kind


def _made_up(width: int, *, with_items: bool, repeats: int = 1) -> Batch:
    counts = torch.tensor(_ITEMS_EACH * repeats) * with_items
    items, nobody = Segments(torch.repeat_interleave(counts), len(counts)), Segments.none(len(counts))
    vectors, features = torch.randn(len(items), width), torch.randn(len(items), EDGE_FEATURES)
    return Batch(torch.randn(len(counts), width), counts.float().sqrt(), items, vectors, features, nobody, nobody.owner)


def _wrong_shape(network: Network, batch: Batch, outputs: int) -> str | None:
    social = replace(batch, friends=Segments(torch.tensor([0, 0, 3]), _USERS), friend=torch.tensor([1, 3, 0]))
    for trial in (batch, social):
        embeddings = network.embed(torch.tensor(network.initial()), trial)
        if not isinstance(embeddings, Tensor) or embeddings.shape != (_USERS, outputs):
            return f"must return a tensor [users, outputs] from `forward`, which here is [{_USERS}, {outputs}]."
        if not embeddings.isfinite().all():
            return "returns values that aren't finite. Allow for a user with no items, and for one with no friends."
    return None


def _broadcasts(network: Network, weights: Tensor, batch: Batch, apart: list[Tensor]) -> bool:
    """Also with one user whose values aren't finite, which a lying server's parameters can bring about."""
    spoilt = replace(
        batch,
        own=batch.own.index_fill(0, torch.tensor(0), torch.nan),
        item_vectors=batch.item_vectors.masked_fill(batch.items.owner[:, None] == 0, torch.nan),
    )
    try:
        together, others = _with_gradients(network, weights, batch, apart=False), network.embed(weights, spoilt)[1:]
    except (RuntimeError, ValueError, IndexError):
        return False
    return _same([*together, others], [*apart, apart[0][1:]])


def _with_gradients(network: Network, weights: Tensor, batch: Batch, *, apart: bool) -> list[Tensor]:
    leaves = [tensor.clone().requires_grad_() for tensor in (weights, batch.own, batch.item_vectors)]
    embed = network.embed_apart if apart else network.embed
    embeddings = embed(leaves[0], replace(batch, own=leaves[1], item_vectors=leaves[2]))
    return [embeddings, *torch.autograd.grad(embeddings.square().sum(), leaves, materialize_grads=True)]


def _same(first: list[Tensor], second: list[Tensor]) -> bool:
    return all(
        one.shape == other.shape
        and bool((one - other).nan_to_num().norm() <= 1e-4 * one.nan_to_num().norm() + 1e-6)
        and torch.equal(one.isnan(), other.isnan())
        for one, other in zip(first, second, strict=True)
    )


def _unsafe(fault: str, fix: str) -> str:
    return f"{fault}. One user could then move other users' gradients, and ε would be false. {fix}."
