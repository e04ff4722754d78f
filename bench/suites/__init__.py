"""A module for each suite, with a function `run(context)` that yields its measurements."""
