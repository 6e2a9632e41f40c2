"""Methods that see all source domains in every step."""
