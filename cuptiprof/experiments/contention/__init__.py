"""`contend`: a victim alone, an enemy alone, and both together with the victim's own share."""
