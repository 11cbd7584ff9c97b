"""What does a night have to act on? The new findings, and the earlier ones brought up to date."""
