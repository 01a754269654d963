# yaml-language-server: $schema=../schemas/config.schema.json
#
# Data: github.com/hartleylabnyu/valenced_learning_rates

data:
  path: ../../shared/data/nussenbaum2022_casino/matlab_choice_data.csv
  columns: {subject: matlab_id, session: block_type, choice: choices, reward: rewards}

models:
  one_LR:
    family: nussenbaum2022_casino.py:casino
    parameters: {alpha_neg: alpha_pos}
  two_LR:
    family: nussenbaum2022_casino.py:casino
  four_LR:
    family: nussenbaum2022_casino.py:casino
    parameters:
      alpha_pos: ~ 0 + block_type + (0 + block_type || subject)
      alpha_neg: ~ 0 + block_type + (0 + block_type || subject)
