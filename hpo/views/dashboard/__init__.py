"""optuna-dashboard, unmodified, inside WSGI middleware.

A request passes through `guard` (access control), then `application` (which tracks the database),
and then optuna-dashboard's own application, some of whose routes `overrides` replaces. In the
browser, the scripts in `static/` add progress, downloads and messages to its pages.
"""
