"""The public functions, one a file. Each declares its options, and joins the stages."""
