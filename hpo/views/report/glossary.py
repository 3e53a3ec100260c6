"""One-sentence explanations of the scores and the baselines."""

from hpo.analysis.description import Description
from hpo.views.formatting import to_singular

_RECOMMENDATION_SCORES = {
    "recall": "is the share of a {user}'s hidden {items} that are in its list of {top}, averaged "
    "over the {users}",
    "ndcg": "counts the hidden {items} in a {user}'s list of {top}, each for less at a lower "
    "rank. It is 1 if they lead the list, and 0 if none is in it",
    "map": "is the precision of a {user}'s list of {top} down to each hidden {item} in it, "
    "averaged over its hidden {items} and then over the {users}",
    "mae": "is the share of all {items} that are either hidden or in a {user}'s list of {top}, "
    "but not both",
}
_TABLE_SCORES = {
    "accuracy": "is the share of rows that get their true label",
    "balanced_accuracy": "is the share of a label's rows that get it, averaged over the labels",
    "f1_macro": "is the harmonic mean of a label's precision and recall, averaged over the labels",
    "auc": "is the probability that a row with a label is ranked above a row without it. Guessing "
    "scores 0.5",
    "average_precision": "is the precision averaged over all levels of recall. Guessing scores the "
    "share of positive rows",
    "log_loss": "is the mean negative logarithm of the probability given to the true label",
    "mae": "is the mean absolute error, in the target's units",
    "rmse": "is the root of the mean squared error, in the target's units",
    "rmsle": "is the root of the mean squared error of log(1 + target)",
    "r2": "is the share of the target's variance that is explained. A constant scores at most 0",
}
_BASELINES = {
    "winning recipe": "The winning recipe is a reconstruction of the kNN of a team that states it "
    "won the Kaggle competition on missing birds.",
    "cosine kNN": "Cosine kNN is untuned: the 100 most similar lists vote with their similarity.",
    "popularity": "Popularity recommends the most frequent of what may be recommended.",
}


def explain_score(name: str, description: Description, top: int | None) -> str:
    """Return what the score `name` measures, or "" for a custom one. `top` is a list's length."""
    templates = _RECOMMENDATION_SCORES if description.task == "recommend" else _TABLE_SCORES
    if name not in templates:
        return ""
    users, items = description.nouns
    meaning = templates[name].format(
        users=users, user=to_singular(users), items=items, item=to_singular(items), top=top
    )
    return f"The {name} {meaning}."


def explain_baselines(names: list[str]) -> list[str]:
    return [_BASELINES[name] for name in names if name in _BASELINES]
