"""Parsers of traces, graphs and tables."""
