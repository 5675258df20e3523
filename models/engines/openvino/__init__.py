"""The engine for CPUs, and the export that makes its graphs."""
