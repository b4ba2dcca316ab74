"""The words that a report uses, for a reader from outside the field."""

import re
from collections.abc import Sequence

from fedsocial.experiments.report.content import Section

TERMS = {
    "site": "Also called a client. An organisation or machine that holds some users' data, and never hands it over.",
    "alone": "The best model that a site can make from its own users' data, with nobody else. A gain is measured "
    "against this.",
    "private": "The mode in which the server gets only sums with random noise added. It gives each user the "
    "mathematical guarantee called differential privacy.",
    "secure": "The mode in which the server gets exact sums over the sites, though no one site's part. It has no "
    "formal guarantee.",
    "paper": "The protocol of the FeSoG paper, in which each user sends their own update. It protects nobody.",
    "ε": "Epsilon, the privacy budget. Anything that the server sees is at most e to the power ε times as likely with "
    "one person's data as without it. Smaller is more private, and 0 would reveal nothing.",
    "δ": "Delta: the small chance that is left outside the bound of ε.",
    "ρ": "Rho: the same budget in a unit that simply adds up from one sum to the next. ε is worked out from it.",
    "canary": "A made-up user who is as easy to spot as anyone can be, added to measure how much ε is really spent.",
    "chance": "What the same attack scores on a run that its targets were left out of, from general knowledge.",
    "F1": "From 0 to 1: how well a guessed set matches the true one. It is 1 if all is found and nothing else.",
    "AUC": "How often an attack ranks someone who took part above someone who didn't. 0.5 is a coin, and 1 certainty.",
    "interval": "A 95% interval, also written with ±, is the range of values that the measurements don't rule out.",
    "p": "How often luck in the choice of users would give a difference this large between two equally good models.",
    "NDCG": "From 0 to 1: how near the top of a user's list the items are that they really chose. @20 is the top 20.",
    "recall": "The share of the items that a user really chose that are in their list.",
    "hit rate": "The share of users whose list has at least one item that they really chose.",
    "MRR": "Mean reciprocal rank: 1 if a list's first item is right, ½ if the first right one is second, and so on.",
    "coverage": "The share of the catalogue that is in anyone's list.",
    "catalogue": "The list of all items, which is taken to be public.",
    "RMSE": "The typical error of a predicted rating, with large errors counting more. Lower is better.",
    "MAE": "The mean error of a predicted rating. Lower is better.",
    "exposure": "The share of the honest users whose list has the promoted item.",
    "aggregation": "How the server combines groups of sites: by their sum, or by a median or trimmed mean, which "
    "ignore a group that stands out.",
}


def terms_in(sections: Sequence[Section]) -> dict[str, str]:
    texts = ["site"]
    for section in sections:
        texts += [sentence for sentences in vars(section.findings).values() for sentence in sentences]
        texts += [*section.paragraphs, *(picture.caption for picture in section.pictures)]
        texts += [
            cell for table in section.tables for row in ([table.caption], table.header, *table.rows) for cell in row
        ]
    text = " ".join(texts)
    return {term: meaning for term, meaning in TERMS.items() if re.search(rf"\b{term}s?\b", text)}
