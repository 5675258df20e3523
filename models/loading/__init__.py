"""Loads classifiers, diffusion checkpoints, weight files and labels, from hubs and from files."""
