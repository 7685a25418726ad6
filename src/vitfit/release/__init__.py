"""The gate's rules and verdicts, and the registry of released versions."""

from vitfit.release.promotion import list, promote, rollback

__all__ = ["list", "promote", "rollback"]
