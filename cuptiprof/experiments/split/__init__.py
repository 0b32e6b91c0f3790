"""`split`: times each way in which a victim and an enemy can share the GPU."""
