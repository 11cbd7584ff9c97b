"""Turns a call into a result: its times, its counts and its profile."""
