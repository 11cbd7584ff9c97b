"""Change point detection: numbers in, steps and drifts out."""
