"""Runs a script for a few steps, with its writes held back, and with changes made from outside."""
