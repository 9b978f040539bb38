"""The file formats, shared by the sinks, adapters and readers."""
