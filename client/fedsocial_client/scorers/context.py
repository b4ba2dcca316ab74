"""What scorers are fitted on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from fedsocial_client.data.rows import CatalogueItems, OwnItems, People, Rows, Singles
from fedsocial_common.data.ids import Names, Positions
from fedsocial_common.store.storage import Arrays

if TYPE_CHECKING:
    from fedsocial_client.contributions.base import Contributor
    from fedsocial_client.data.labelled import LabelledUsers
    from fedsocial_common.tasks.base import Task

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Trained:
    """A finished training: the federation's, or the site's own. The contributor has its task and its catalogue."""

    contributor: "Contributor[Any]"
    shared: Arrays
    weights: Singles  # of the whole network, with friends


@dataclass(frozen=True, eq=False)
class Context:
    """Scorers are fitted twice: without the held-out rows, to be weighed on them, and then `final`ly on all."""

    task: "Task"
    people: People
    final: bool
    own: Trained | None  # a site with few users trains no network
    federated: Trained | None
    _kept: dict[Any, Any] = field(default_factory=dict, init=False)

    def trained(self, *, federated: bool) -> Trained | None:
        return self.federated if federated else self.own

    def once(self, work_out: Callable[..., T], *arguments: Any) -> T:
        """`work_out(self, *arguments)`, for what several scorers need."""
        if (work_out, arguments) not in self._kept:
            self._kept[work_out, arguments] = work_out(self, *arguments)
        return self._kept[work_out, arguments]  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class ItemContext(Context):
    """For rating and ranking. The rows of `people` have their items numbered among the site's own `items`."""

    items: Names
    catalogued: CatalogueItems
    released: Rows  # those that went into the federation's sums
    participation: dict[str, float]  # by purpose: the share of those sums that the site took part in


@dataclass(frozen=True, eq=False)
class LabelContext(Context):
    data: "LabelledUsers"
    known: Positions  # the users whose labels may be used
    trust: float


@dataclass(frozen=True)
class Change:
    """How a site's users and items differ from those that a scorer was fitted on."""

    earlier_users: Positions  # each user's number then, or -1
    earlier_items: OwnItems  # each own item's
    touched: Positions  # the users whose rows or friends, or whose friends' rows, have changed
