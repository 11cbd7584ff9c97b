"""Did it change? Change points, counts, precision and failures, from the stored runs alone."""
