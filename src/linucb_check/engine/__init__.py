"""The audit itself: decide each claim in each round, weigh the premises, and boil that down to findings."""
