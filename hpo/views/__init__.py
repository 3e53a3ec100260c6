"""Presentation: the dashboard server, the HTML report and the tables of `hpo describe`."""
