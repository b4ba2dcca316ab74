"""`summary.json`, and the same in plain words."""

from typing import Any, Literal

from fedsocial_common.phrases import counted
from fedsocial_common.privacy.accounting import epsilon_of
from fedsocial_common.settings.training import Training

Summary = dict[str, Any]
# What a site serves: the blend with the federation's scorers, or its own, since those didn't help or were far worse.
Served = Literal["joined", "alone", "spoilt"]

LOWER_IS_BETTER = ("rmse", "mae")
_METRICS = {"rmse": "RMSE", "mae": "MAE", "micro_f1": "micro-F1"}
_METRICS |= {"ndcg": "NDCG@{k}", "recall": "recall@{k}", "hit_rate": "hit rate@{k}", "mrr": "MRR@{k}"}
_NEXT_TO_NOTHING = {"rmse": 0.002, "ndcg": 0.02, "accuracy": 0.002}
_UNPROTECTED = {
    "secure": "secure. The server saw exact sums over all clients, which carries no formal guarantee.",
    "private": "no ε is claimed, since the mechanism {mechanism} accounts for none.",
    "paper": "paper. The server saw each user's perturbed gradient, vector and friends. There is no guarantee.",
}
_OWN_MODEL = {
    "alone": "The shared model didn't help on the held-out rows of {who}, so {each} serves its own model.",
    "spoilt": "The sums seem spoilt: on the held-out rows of {who}, the shared model is far worse than going alone. "
    "So {each} serves its own model.",
}


def summarise(settings: Training, *, rounds: int, plan: dict[str, float], spent: float, delta: float) -> Summary:
    privacy: dict[str, Any] = {"mode": settings.privacy, "epsilon": None, "delta": delta}
    if settings.private:
        privacy |= {"epsilon": epsilon_of(rho=spent, delta=delta), "rho": spent, "plan": plan}
    return {"task": settings.task, "model": settings.model, "rounds": rounds, "privacy": privacy}


def in_words(summary: Summary) -> str:
    rounds = f" in {summary['rounds']} gradient rounds" * (summary["rounds"] > 0)
    lines = [f"Trained {summary['model']} for {summary['task']}{rounds}."]
    if not summary.get("personal_stage", True):
        lines.append("It is scored by itself, with no personal stage. Going alone has one.")
    if summary.get("shortened"):
        lines.append("Lost releases used up the budget, so the run is shorter than planned.")
    if (lost := summary["privacy"].get("plan", {}).get("lost", 0)) >= 0.005:
        lines.append(f"{lost:.0%} of the budget was charged for uploads that went into no usable sum.")
    lines += [f"{name} was left out: {reason}." for name, reason in summary.get("clients_left_out", {}).items()]
    if left_out := summary.get("users_left_out"):
        lines.append(f"{counted(left_out, 'user')} took no part and spent nothing, and get the model all the same.")
    if summary.get("test"):
        lines += [
            f"Accuracy on {summary['measured_on']}: {_figures(summary, 'test')}",
            f"Each client going alone would have had: {_figures(summary, 'alone')}",
            verdict(summary),
            *_by_size(summary),
            *own_models(summary),
            *little_gain(summary),
        ]
    elif "test" in summary:
        lines.append("There were too few rows to measure the accuracy on.")
    else:
        lines.append("Accuracy is measured by each client and stays there: see the clients' summaries.")
    return "\n".join([*lines, *_privacy(summary["privacy"])])


def _privacy(privacy: dict[str, Any]) -> list[str]:
    if privacy["epsilon"] is None:
        lines = [f"Privacy: {_UNPROTECTED[privacy['mode']].format_map(privacy)}"]
    else:
        lines = [f"Privacy spent: ε = {privacy['epsilon']:.2f} at δ = {privacy['delta']:g} for each user in this run."]
        if is_claimed(privacy):
            lines.append(f"That is the claim of {privacy['mechanism']}, taken on trust. `fedsocial audit` can test it.")
    if privacy.get("trusts_server"):
        lines.append("The server added the noise, so it saw exact sums. Nothing protects users from the server itself.")
    if privacy.get("groups", 1) > 1:
        lines.append(f"The server saw a sum for each of {privacy['groups']} groups of clients.")
    return lines


def is_claimed(privacy: dict[str, Any]) -> bool:
    """Whether any ε is the word of a mechanism from outside fedsocial."""
    return ":" in privacy.get("mechanism", "")


def metric_name(metric: str, k: int | str = 20) -> str:
    return _METRICS[metric].format(k=k) if metric in _METRICS else metric


def gain(joined: dict[str, float], alone: dict[str, float], metric: str | None = None) -> float:
    """How much better a metric is for joining, as a share of the figure alone. By default, the task's first."""
    metric = metric or next(iter(joined))
    change = (joined[metric] - alone[metric]) / (alone[metric] or 1)
    return -change if metric in LOWER_IS_BETTER else change


def _figures(summary: Summary, trained: str) -> str:
    return ", ".join(
        f"{name} {value:.1%}" if name == "coverage" else f"{metric_name(name, summary.get('k', 20))} {value:.4f}"
        for name, value in summary[trained].items()
    )


def verdict(summary: Summary) -> str:
    change, interval = gain(summary["test"], summary["alone"]), summary.get("gain_interval")
    cases = counted(summary.get("cases", 0), "rating" if summary["task"] == "rating" else "user")
    if not change:
        return f"Joining made no difference here, on {cases}."
    found = f"Joining was {abs(change):.1%} {'better' if change > 0 else 'worse'} than going alone"
    if interval is None:
        return f"{found}, on {cases}."
    low, high = interval
    doubt = " That interval includes 0." if low <= 0 <= high else ""
    return f"{found} (95% interval of the gain, on {cases}: {low:+.1%} to {high:+.1%}).{doubt}"


def _by_size(summary: Summary) -> list[str]:
    return [
        f"  {counted(group['clients'], 'client')} with {group['fewest_users']:,} to {group['most_users']:,} users: "
        f"{group['gain']:+.1%}"
        for group in summary.get("by_size", [])
        if group["gain"] is not None and len(summary["by_size"]) > 1
    ]


def own_models(summary: Summary) -> list[str]:
    served = [client.get("served") for client in summary.get("clients", {"": summary}).values()]
    return [
        words.format(
            who=counted(served.count(kind), "client") if "clients" in summary else "this client",
            each="each" if served.count(kind) > 1 else "it",
        )
        for kind, words in _OWN_MODEL.items()
        if kind in served
    ]


def little_gain(summary: Summary) -> list[str]:
    """A simulation is where a consortium finds out, before it spends anything, whether this ε is worth it."""
    enough = _NEXT_TO_NOTHING.get(next(iter(summary["test"])), 0)
    clients = len(summary.get("clients", ())) or sum(group["clients"] for group in summary.get("by_size", ()))
    if summary["privacy"]["mode"] != "private" or clients < 2:
        return []
    if gain(summary["test"], summary["alone"]) >= enough:
        return []
    return [
        "At this ε, these clients gain next to nothing. To see which ε would pay, and what exact sums would, give "
        "`fedsocial sweep` the same options and `--vary epsilon=1,4,16,64`."
    ]
