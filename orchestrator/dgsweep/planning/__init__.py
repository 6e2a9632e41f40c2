"""From a checked sweep to its trials, their stages, and the stacks that train them."""
