"""The host IR: what a call does around its loops. The printers and `explain` all read it."""
