"""What a model is: reading and writing it, and what each operator means."""
