"""Options, the plan, reports and the command."""
