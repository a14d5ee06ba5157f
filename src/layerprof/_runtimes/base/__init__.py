"""The interface that a runtime fills in. It knows none of them."""
