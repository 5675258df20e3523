"""What every process needs: settings, secrets, logs, and a way to stop."""
