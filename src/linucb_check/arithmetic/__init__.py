"""Number types: each encloses the true value or is exact. Nothing here knows about bandits."""
