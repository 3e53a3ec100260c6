"""The ensemble for checklists: stacked generalization over kNN trials and two fitted models.

The *base estimators* score every species for a query: up to three of the study's trials, a PCA +
k-means model and a denoising network. Their top species form the query's *shortlist*. The
*combiner* estimates each shortlisted species' probability of being missing, from the base
estimators' scores and from its own attention-weighted votes over a *pool* of neighbors.

The combiner is trained on training checklists with hidden species. Neighbor searches exclude the
query's group, and every fitted model is fitted once per fold, so no feature leaks the targets.

At prediction time, every product in NumPy is batched with one matrix per query. BLAS rounding
depends on the operands' shapes, and a query's scores must not depend on the rest of its batch.
"""
