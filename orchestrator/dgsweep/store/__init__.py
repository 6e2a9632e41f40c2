"""The output folder: the plan, and what each finished stage left."""
