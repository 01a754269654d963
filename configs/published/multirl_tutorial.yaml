# yaml-language-server: $schema=../../schemas/config.schema.json
#
# The three models of multiRL's tutorial, under that package's defaults and bounds. Data: its table TAB.

data:
  path: ../../../shared/data/multirl/TAB.csv
  layout: multirl
  columns: {shown: [L_choice, R_choice], reward: [L_reward, R_reward], choice: Sub_Choose}

fit: {method: mle}
compare: {nested: [[td, rstd], [td, utility]]}

models:
  td:
    family: td
    options: &options {count_bonus: multirl, threshold: 1, initial: first_outcome}
    parameters: &parameters
      beta: {bounds: [0, 5]}
      delta: 0.1
      lapse: 0.02  # 0.01 for each of the two options shown
  rstd: {family: rstd, options: *options, parameters: *parameters}
  utility:
    family: utility
    options: *options
    parameters: {<<: *parameters, gamma: {bounds: [0, 1]}}
