"""Methods that meet their source domains one after another, and their controls."""
