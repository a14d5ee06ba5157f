"""An imported XSpace: whose it is, where its steps are, and what only TensorFlow records in one."""
