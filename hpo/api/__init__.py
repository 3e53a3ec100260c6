"""Operations on files that need no stored study: `describe`, `init`, `score` and `demo`."""
