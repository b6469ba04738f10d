"""The scheduler, the core steps, and the record of what they did."""
