"""Records a program's own launches and ranges. All that runs in CUPTI's callbacks is here."""
