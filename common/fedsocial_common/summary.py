"""`summary.json`, and the same in plain words."""

from typing import Any

from fedsocial_common.privacy.accounting import epsilon_of
from fedsocial_common.settings.training import Training

Summary = dict[str, Any]

_METRICS = {"rmse": "RMSE", "mae": "MAE", "ndcg": "NDCG@20", "recall": "recall@20", "micro_f1": "micro-F1"}
_ENOUGH = 500  # with fewer cases, chance moves a figure by about as much as joining does
_UNPROTECTED = {
    "secure": "secure. The server saw exact sums over all clients, which carries no formal guarantee.",
    "paper": "paper. The server saw each user's perturbed gradient, vector and friends. There is no guarantee.",
}


def summarise(settings: Training, *, rounds: int, plan: dict[str, float], spent: float, delta: float) -> Summary:
    privacy: dict[str, Any] = {"mode": settings.privacy, "epsilon": None, "delta": delta}
    if settings.private:
        privacy |= {"epsilon": epsilon_of(rho=spent, delta=delta), "rho": spent, "plan": plan}
    return {"task": settings.task, "model": settings.model, "rounds": rounds, "privacy": privacy}


def in_words(summary: Summary) -> str:
    lines = [f"Trained {summary['model']} for {summary['task']} in {summary['rounds']} gradient rounds."]
    if summary.get("shortened"):
        lines.append("Rounds that had to be tried again used up the reserve, so the run is shorter than planned.")
    if summary.get("test"):
        lines += [
            f"Accuracy on {summary['measured_on']}: {_figures(summary['test'])}",
            f"Each client training alone would have had: {_figures(summary['alone'])}",
            _verdict(summary["test"], summary["alone"]),
        ]
        if (cases := summary.get("cases", _ENOUGH)) < _ENOUGH:
            unit = "rating" if summary["task"] == "rating" else "user"
            lines.append(f"That was measured on only {counted(cases, unit)}, so a difference may well be chance.")
    elif "test" in summary:
        lines.append("There were too few rows to measure the accuracy on.")
    else:
        lines.append("Accuracy is measured by each client and stays there: see the clients' summaries.")
    privacy = summary["privacy"]
    if privacy["epsilon"] is None:
        lines.append(f"Privacy: {_UNPROTECTED[privacy['mode']]}")
    else:
        lines.append(f"Privacy spent: ε = {privacy['epsilon']:.2f} at δ = {privacy['delta']:g}, for each user.")
    return "\n".join(lines)


def gain(joined: dict[str, float], alone: dict[str, float]) -> float:
    """How much better the task's first metric is for joining, as a share of the figure alone."""
    metric = next(iter(joined))
    change = (joined[metric] - alone[metric]) / (alone[metric] or 1)
    return -change if metric == "rmse" else change


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _figures(scores: dict[str, float]) -> str:
    return ", ".join(f"{_METRICS.get(name, name)} {value:.4f}" for name, value in scores.items())


def _verdict(joined: dict[str, float], alone: dict[str, float]) -> str:
    change = gain(joined, alone)
    if abs(change) < 0.0005:
        return "Joining made no difference here."
    return f"Joining was {abs(change):.1%} {'better' if change > 0 else 'worse'} than training alone."
