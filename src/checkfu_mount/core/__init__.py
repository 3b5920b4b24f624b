"""Names, manifests, changes and limits. Synchronous, with no I/O; names are bytes."""
