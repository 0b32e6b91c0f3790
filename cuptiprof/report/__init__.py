"""What a report says, and its text for a terminal. Nothing here needs a GPU."""
