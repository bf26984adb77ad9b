"""What is remembered from one job to the next: evidence, baselines and open problems."""
