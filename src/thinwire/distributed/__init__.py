"""Running across the ranks of torch.distributed."""
