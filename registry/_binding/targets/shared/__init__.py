"""What several kinds of target have in common."""
