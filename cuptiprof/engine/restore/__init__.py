"""Puts a program's state back between replays, and refuses where that would do harm."""
