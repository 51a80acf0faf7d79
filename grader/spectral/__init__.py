"""Laplacians, eigensolvers and comparisons of eigenvectors. Runs in the judge only."""
