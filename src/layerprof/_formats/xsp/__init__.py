"""XSP's tables and traces."""
