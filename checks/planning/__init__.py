"""What to measure first, and what a budget leaves out."""
