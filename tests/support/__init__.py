"""What the tests share: real tools, real servers and the recorded pairs."""
