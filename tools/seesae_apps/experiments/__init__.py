"""What several of the paper's language notebooks share: their texts, triggers and scoring."""
