"""An implicit user's whole program: `python als.py TRAIN WIDTH` prints the top 20 of all users by ALS."""

import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as implicit asks: it has threads of its own

import implicit
import numpy as np
import pandas as pd
import scipy.sparse

rows = pd.read_csv(sys.argv[1], sep="\t", dtype=str)
(user, users), (item, items) = pd.factorize(rows.user), pd.factorize(rows.item)
had = scipy.sparse.csr_matrix((np.ones(len(rows), np.float32), (user, item)))
model = implicit.als.AlternatingLeastSquares(int(sys.argv[2]), regularization=60, alpha=10, random_state=0)
model.fit(had, show_progress=False)
best, scores = model.recommend(np.arange(len(users)), had, 20)
table = {"user": users.repeat(20), "item": items[best.ravel()], "rank": np.tile(np.arange(1, 21), len(users))}
pd.DataFrame(table | {"score": scores.ravel()}).to_csv(sys.stdout, index=False)
