"""An autograder and benchmark harness for labs on graph neural networks."""

__version__ = "0.1.0"
