"""Several small cases lowered as one program."""
