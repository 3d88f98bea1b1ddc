"""The audit itself: climb through the arithmetics, decide each claim, and weigh the premises."""
