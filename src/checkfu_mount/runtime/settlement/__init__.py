"""From an overlay to a bounded export, a patch and a receipt."""
