from hypothesis import settings

# The same examples in every run, and no clock.
settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("repeatable")
