"""Each suite runs measuring jobs, prints its tables, and returns its targets."""
