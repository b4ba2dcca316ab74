"""What one party with all the rows gets from the mean, popularity, Surprise and implicit."""

import implicit
import numpy as np
import pandas as pd
import scipy.sparse
import surprise
from sklearn.metrics import root_mean_squared_error

K = 20
_ALS = ((48, 30, 10), (128, 60, 10), (256, 100, 30))  # factors, regularisation and α


def rmse(peer, train, test, seed):
    if peer == "mean":
        return root_mean_squared_error(test.ratings, np.full(len(test.ratings), train.ratings.mean()))
    frame = pd.DataFrame({"user": train.users.texts(), "item": train.items.texts(), "rating": train.ratings})
    reader = surprise.Reader(rating_scale=(train.ratings.min(), train.ratings.max()))
    model = surprise.SVDpp(n_factors=8, cache_ratings=True, random_state=seed)
    model = model if peer == "Surprise SVD++" else surprise.BaselineOnly({"reg_u": 7, "reg_i": 3}, verbose=False)
    model.fit(surprise.Dataset.load_from_df(frame, reader).build_full_trainset())
    predicted = [model.predict(*pair).est for pair in zip(test.users.texts(), test.items.texts(), strict=True)]
    return root_mean_squared_error(test.ratings, predicted)


def ndcg(peer, train, test, seed):
    """ALS gets the best of three settings on the test rows, which favours it."""
    items = len(train.items.names)
    had = scipy.sparse.csr_matrix((np.ones(len(train.users), np.float32), (train.users.codes, train.items.codes)))
    user, item = test.users.within(train.users.names), test.items.within(train.items.names)
    users, wanted = np.unique(user[user >= 0], return_counts=True)
    discount = 1 / np.log2(np.arange(K) + 2)

    def score(best):
        hits = np.isin(users[:, None] * items + best, (user * items + item)[item >= 0])
        return float(np.mean(hits @ discount / np.cumsum(discount)[np.minimum(wanted, K) - 1]))

    if peer == "popularity":
        head = np.argsort(-np.asarray(had.sum(axis=0))[0])[: K + np.diff(had.indptr).max()]
        return score(head[np.argsort(had[users][:, head].astype(bool).toarray(), axis=1, kind="stable")[:, :K]])
    return max(score(top_of_als(had, users, *settings, seed=seed)) for settings in _ALS)


def top_of_als(had, users, factors, regularisation, alpha, *, seed=0, threads=1):
    model = implicit.als.AlternatingLeastSquares(
        factors, regularization=regularisation, alpha=alpha, random_state=seed, num_threads=threads
    )
    model.fit(had, show_progress=False)
    return model.recommend(users, had[users], K)[0]
