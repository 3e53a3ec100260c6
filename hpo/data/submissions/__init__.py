"""Submissions, and the files that define or score them: templates and solutions."""
