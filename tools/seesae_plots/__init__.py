"""All that draws: the figures' style, and the pictures of the post and of the bias paper."""
