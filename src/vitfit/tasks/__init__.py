"""A folder for each kind of answer. `vitfit.task` lists them."""
