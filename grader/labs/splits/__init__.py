"""The lab on data splits, and evaluation without leaks."""
