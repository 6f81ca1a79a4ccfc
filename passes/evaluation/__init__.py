"""Running a graph on samples, and measuring how far it is from the float model."""
