"""Ensembles of a study's trials, which commands and docs call the *stack*.

`base.Ensemble` is the interface, and `registry` selects one of its implementations:

- `checklists`: stacked generalization, for the user kNN on dense checklists.
- `reranking`: a learned reranking of two models' top items, for all other recommenders.
- `blend`: a weighted mean of diverse trials, for tables.
"""
