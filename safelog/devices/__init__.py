"""Values that a device is still computing."""
