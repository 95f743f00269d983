"""Which items train, validate and test, and the patches around them."""
