"""A folder for each way of running a model. `vitfit.runtime` lists them."""
