"""`run`: any command, measured by a guest in each of its processes, and watched over by the one that started it."""
