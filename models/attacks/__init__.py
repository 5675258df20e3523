"""Attacks, written against `Victim`."""
