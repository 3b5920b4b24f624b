"""The frozen tree: its names, its lazily fetched content, and the `.git` folder made from them."""
