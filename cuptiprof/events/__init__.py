"""What a recorder logs, which launches are chosen, and how logs become a result. It needs no GPU."""
