"""Readers and writers: bytes to columns of cells, and back. No cell is interpreted here."""
