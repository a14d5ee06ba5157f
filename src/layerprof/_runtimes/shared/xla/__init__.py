"""The XSpace, which TensorFlow and JAX both write. A live run and an imported file are both read here."""
