"""Methods that take no gradient steps of the common loop."""
