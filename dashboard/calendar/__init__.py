"""Maintenance and reservations in the console."""
