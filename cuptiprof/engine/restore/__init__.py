"""Puts a program's state back between replays, and refuses where that would do harm."""

SAFE_WITHOUT_RESTORE = 'A range outside replays(), with set="one-pass", runs the work once and restores nothing.'
