"""Plumbing: atomic writes, loading a user's code, signals, locks, text for a terminal, and a pool of processes."""
