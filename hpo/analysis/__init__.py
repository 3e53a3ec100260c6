"""Statistics of a dataset, of a study's trials and of a fitted model. `hpo.views` renders them."""
