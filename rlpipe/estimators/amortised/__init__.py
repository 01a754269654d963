"""`abc` and `rnn`: estimators that learn from simulations."""
