"""The report, and every view of it."""
