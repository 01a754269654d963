# yaml-language-server: $schema=../schemas/config.schema.json
#
# The three models of multiRL's tutorial, under that package's defaults and bounds.
# Data: its table TAB, from Mason et al. (2024), doi 10.3758/s13423-023-02415-x.

data:
  path: ../../shared/data/multirl/TAB.csv
  layout: multirl
  columns: {shown: [L_choice, R_choice], reward: [L_reward, R_reward], choice: Sub_Choose}

models:
  td:
    family: td
    options: &conventions {count_bonus: multirl, threshold: 1, initial: first_outcome}
    parameters: &common {beta: {bounds: [0, 5]}, delta: 0.1, lapse: 0.02}
  rstd:
    family: rstd
    options: *conventions
    parameters: *common
  utility:
    family: utility
    options: *conventions
    parameters: {<<: *common, gamma: {bounds: [0, 1]}}
