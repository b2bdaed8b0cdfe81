from stabletrain.config.facts import is_incidental

__all__ = ["is_incidental"]
