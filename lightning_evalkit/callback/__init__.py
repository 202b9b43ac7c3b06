"""The only part that knows Lightning."""
