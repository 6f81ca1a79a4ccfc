"""The part of `octavo record` and `octavo exec` that runs outside the user's program."""
