"""What a run means: its states, its offers and its radius, and LinUCB itself. Everything else asks this."""
