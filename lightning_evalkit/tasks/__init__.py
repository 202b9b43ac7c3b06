"""What differs from task to task: how rows are read, tallied and summarised. Each module loads on first use."""
