"""Neural networks. Only `weights` and `inputs` can be imported without PyTorch."""
