"""What every request passes before its route: first the gate, then the intake."""
