"""Caption decoding and sequence log-likelihoods for all captioner implementations."""
