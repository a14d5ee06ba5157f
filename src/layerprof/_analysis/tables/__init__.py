"""The tables that users ask for."""
