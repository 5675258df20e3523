"""What this machine offers: its processor and its files. Nothing here needs torch."""
