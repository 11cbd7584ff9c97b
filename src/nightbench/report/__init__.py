"""What people read: emails and summaries."""
