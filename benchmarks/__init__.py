"""checkfu-mount and its peers, measured side by side. `docs/performance.md` has the method."""
