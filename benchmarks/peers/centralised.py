"""What one party with all the rows gets from the mean, popularity, Surprise and implicit."""

import implicit
import numpy as np
import pandas as pd
import scipy.sparse
import surprise

from fedsocial_client.metrics import K, ranking_tally, rating_tally, scores


def rmse(peer, train, test, seed):
    if peer == "mean":
        return scores([rating_tally(np.full(len(test.ratings), train.ratings.mean()), test.ratings)])["rmse"]
    frame = pd.DataFrame({"user": train.users.texts(), "item": train.items.texts(), "rating": train.ratings})
    reader = surprise.Reader(rating_scale=(train.ratings.min(), train.ratings.max()))
    model = surprise.SVDpp(n_factors=8, cache_ratings=True, random_state=seed)
    model = model if peer == "Surprise SVD++" else surprise.BaselineOnly({"reg_u": 7, "reg_i": 3}, verbose=False)
    model.fit(surprise.Dataset.load_from_df(frame, reader).build_full_trainset())
    predicted = [model.predict(*pair).est for pair in zip(test.users.texts(), test.items.texts(), strict=True)]
    return scores([rating_tally(np.array(predicted), test.ratings)])["rmse"]


def ndcg(peer, train, test, seed):
    items = len(train.items.names)
    had = scipy.sparse.csr_matrix((np.ones(len(train.users), np.float32), (train.users.codes, train.items.codes)))
    user, item = test.users.within(train.users.names), test.items.within(train.items.names)
    users, wanted = np.unique(user[user >= 0], return_counts=True)
    if peer == "popularity":
        best = np.argsort(-np.asarray(had.sum(axis=0)) * (1 - had[users].toarray()), axis=1)[:, :K]
    else:
        model = implicit.als.AlternatingLeastSquares(48, regularization=30, alpha=10, random_state=seed, num_threads=1)
        model.fit(had, show_progress=False)
        best = model.recommend(users, had[users], K)[0]
    hits = np.isin(users[:, None] * items + best, (user * items + item)[item >= 0])
    return scores([ranking_tally(hits, wanted)])["ndcg"]
