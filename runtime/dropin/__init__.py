"""The part of `octavo record` and `octavo exec` that runs inside the user's program."""
