"""Runs a model and records what its runtime reports. Private to layerprof.

The probe runs in the model's own Python (3.9 or later), so it uses only the standard library and the model's
framework. It exchanges JSON and files with layerprof, and interprets nothing.
"""
