"""NVIDIA's Nsight Systems and Nsight Compute."""
