"""Detection, captioning and grounding metrics. Scores are percentages."""
