"""`run`: an unchanged program, measured from CUPTI's callbacks."""
