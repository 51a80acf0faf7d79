"""The GNN lab. Workers import this package too, so it imports nothing itself."""
