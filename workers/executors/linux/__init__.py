"""What the Linux executors share: the agent in the sandbox, and how it is set up."""
