"""What Redis stores. All of it can be rebuilt from the two buckets."""
