"""From what a model gives to rows: shapes are checked at once, values when a batch is folded."""
