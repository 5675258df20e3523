"""What goes beyond a label: certificates, detection, and the guard against repeated queries."""
