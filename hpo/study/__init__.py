"""Operations on a stored study: create, resume, run, summarize, compare and export."""
