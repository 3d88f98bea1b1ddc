"""Plumbing: atomic writes, loading a user's code, and a pool of processes."""
