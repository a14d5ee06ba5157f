"""What runtimes are built from. It knows none of them."""
