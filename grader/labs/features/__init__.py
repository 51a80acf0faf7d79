"""The lab on graph features, from hand-made to learned ones."""
