"""`pixrinse harden`: adversarial training, which holds against an attacker who knows everything."""
