"""What an SAE, ours or another library's, finds and misses."""
