"""Settlement on the server: one claim for each binding, then at most one branch and one pull request.

`intake` accepts an export; `reconciler` and `effects` carry it through the table in `states`.
"""
