"""`python -m benchmarks --help`"""
