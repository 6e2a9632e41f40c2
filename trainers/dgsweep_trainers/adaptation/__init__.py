"""The five systems that the SDA paper compares itself with. Each brings its own network."""
