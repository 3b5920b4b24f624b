"""What the daemon, the control plane and their callers say to each other, defined once."""
