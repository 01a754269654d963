# yaml-language-server: $schema=../../schemas/config.schema.json
#
# The authors' per-person posterior modes. Data: github.com/hartleylabnyu/valenced_learning_rates

data:
  path: ../../../shared/data/nussenbaum2022_casino/matlab_choice_data.csv
  columns: {subject: matlab_id, session: block_type, choice: choices, reward: rewards}

fit: {method: map}

models:
  one_LR:
    family: ../nussenbaum2022_casino.py:casino
    parameters:
      beta: &beta {prior: "gamma(1.2, scale=5)"}
      alpha_pos: &rate {prior: "beta(1.1, 1.1)"}
      alpha_neg: alpha_pos
  two_LR:
    family: ../nussenbaum2022_casino.py:casino
    parameters: {beta: *beta, alpha_pos: *rate, alpha_neg: *rate}
  four_LR:
    family: ../nussenbaum2022_casino.py:casino
    parameters:
      beta: *beta
      alpha_pos: {<<: *rate, formula: ~ block_type}
      alpha_neg: {<<: *rate, formula: ~ block_type}
