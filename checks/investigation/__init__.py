"""What do we measure next, and what does it show? The planner, the paired test and the search."""
