"""The parameters that estimators name differently, because scikit-learn reserves their name."""

ARGUMENT_NAMES = {"transform": "transformation"}  # by model parameter
PARAMETER_NAMES = {argument: name for name, argument in ARGUMENT_NAMES.items()}
