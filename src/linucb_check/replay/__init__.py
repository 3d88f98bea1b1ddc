"""The replay of a trace: every state V_t, eliminated and enclosed. Nothing here decides a claim."""
