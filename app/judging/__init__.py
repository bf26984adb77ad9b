"""What is made of results: the policy that passes or fails a build, and the report's model."""
