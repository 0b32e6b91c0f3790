"""The only code that touches CUPTI."""
