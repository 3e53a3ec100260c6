"""The search space in unit coordinates, and the samplers that suggest points in it.

A new sampler is a module with a subclass of `base.Sampler`, and one line in `registry.SAMPLERS`.
"""
