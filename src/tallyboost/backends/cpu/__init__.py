"""CPU loops. A kernel is `kernel(task, worker, *arguments)`; a team of threads shares its tasks."""
