"""Is the output right? Tolerances, hard inputs, and where an output is wrong."""
