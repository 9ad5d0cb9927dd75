"""Other libraries' names for the same calls, so that porting is a change of imports."""
