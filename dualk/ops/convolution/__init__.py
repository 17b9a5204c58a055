"""What the specs of conv2d and conv2d_backward share."""
