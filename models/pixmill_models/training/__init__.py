"""What the methods share: gathering examples, holding some out, the loop, and thresholds."""
