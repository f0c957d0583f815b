"""The ways to make a round besides the histogram trainer, and the choice among them all."""
