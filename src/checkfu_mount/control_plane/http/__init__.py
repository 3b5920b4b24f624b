"""The HTTP side of the control plane. It translates; the rules are in the package above."""
