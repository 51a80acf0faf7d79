"""The checks. They run in the judge, and decide from what the probes observed."""
