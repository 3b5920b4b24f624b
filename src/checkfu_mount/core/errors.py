"""The one error that `core` raises."""


class Malformed(ValueError):
    """Input breaks a rule of its format. The message names the rule and is safe to print."""
