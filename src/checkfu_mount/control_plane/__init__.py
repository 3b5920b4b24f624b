"""The control plane: keys, trees, Runs, authority and writeback."""
