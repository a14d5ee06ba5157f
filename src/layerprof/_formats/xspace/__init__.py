"""The XSpace, which TensorFlow and JAX both write."""
