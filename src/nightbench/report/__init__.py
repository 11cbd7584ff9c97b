"""What people read: emails, summaries and the site."""
