"""Each renderer writes a report in one format."""
