"""Containers that several formats share: bytes, text, Chrome traces, protobuf and delimited tables."""
