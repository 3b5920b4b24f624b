"""Live authority: the channel to the control plane, and the gate of each binding."""
