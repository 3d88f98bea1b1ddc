"""Enclose a block's true values, in the cheapest arithmetic that can. Nothing here decides a claim."""
