"""What runs inside each process of a measured command, from CUPTI's callbacks."""
