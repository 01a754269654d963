"""What lets a user's function be traced: ordinary PyTorch made to work, and mistakes refused at their line."""
