"""Lowering: from a `Plan` to loop IR. It weighs no costs."""
