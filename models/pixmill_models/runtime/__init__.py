"""What every model needs around it: devices, caches, names, plugins and errors."""
