"""Datasets and job records, in files that every gateway and job worker can reach."""
