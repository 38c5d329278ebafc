"""Back ends: each prints the IR as source, and loads that as something to call."""
