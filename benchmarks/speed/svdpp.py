"""A Surprise user's whole program: `python svdpp.py TRAIN QUESTIONS` prints SVD++'s predictions."""

import csv
import sys

import surprise

train, questions = sys.argv[1:]
data = surprise.Dataset.load_from_file(train, surprise.Reader(line_format="user item rating", sep="\t", skip_lines=1))
model = surprise.SVDpp(n_factors=8, cache_ratings=True, random_state=0).fit(data.build_full_trainset())
with open(questions) as file:  # noqa: PTH123
    rows = list(csv.reader(file, delimiter="\t"))[1:]
output = csv.writer(sys.stdout)
output.writerow(["user", "item", "prediction"])
output.writerows((user, item, model.predict(user, item).est) for user, item, _ in rows)
